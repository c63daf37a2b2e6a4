"""The device on which a command computes, and how exactly."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from caffe2torch.errors import ConversionError


@contextmanager
def computing_on(name: str, tf32: bool = False) -> Iterator[torch.device]:
    """The named device, checked. On CUDA, float32 is true float32 unless `tf32`."""
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError, TypeError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        raise ConversionError(
            f"Cannot use the device {name!r}: {cause}. Choose another with --device, "
            "such as cpu or cuda:0."
        ) from None
    if tf32 and device.type != "cuda":
        raise ConversionError("tf32 exists only on CUDA. Add --device cuda.")
    if device.type == "cuda" and device.index is not None:
        torch.cuda.set_device(device)
    before, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, tf32
    try:
        yield device
    finally:
        torch.backends.cudnn.allow_tf32 = before

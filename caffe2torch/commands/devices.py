"""The device on which a command computes, and how exactly."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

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
    with using_tf32(tf32):
        yield device


@contextmanager
def using_tf32(in_cudnn: bool) -> Iterator[None]:
    """True is PyTorch's own default. Matrix products are float32 either way."""
    cudnn: Any = torch.backends.cudnn
    matmul: Any = torch.backends.cuda.matmul
    # Since torch 2.9 each kind of operation has a setting beside the old flag. The flag
    # cannot be read while they disagree, so both are set, and the flag first.
    is_recent = hasattr(cudnn, "conv")
    with ExitStack() as restore:
        for backend, allowed, kinds in (
            (cudnn, in_cudnn, [cudnn.conv, cudnn.rnn] if is_recent else []),
            (matmul, False, [matmul] if is_recent else []),
        ):
            before = [kind.fp32_precision for kind in kinds]
            for kind, value in zip(kinds, before, strict=True):
                restore.callback(setattr, kind, "fp32_precision", value)
            flag = "tf32" in before if is_recent else backend.allow_tf32
            restore.callback(setattr, backend, "allow_tf32", flag)
            backend.allow_tf32 = allowed
            for kind in kinds:
                kind.fp32_precision = "tf32" if allowed else "ieee"
        yield


def is_out_of_memory(error: BaseException) -> bool:
    """Also where an error of ours wraps it. Torch's CPU has no class for it."""
    cause = error.__cause__ or error
    typed = isinstance(cause, MemoryError | torch.OutOfMemoryError)
    return typed or "DefaultCPUAllocator" in str(cause)

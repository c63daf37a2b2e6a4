"""Where the model runs and in what type, and the error that this may cause."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from caffe2torch.errors import ConversionError
from caffe2torch.reader.caffemodel import Array

TOLERANCE = 1e-4  # of a blob's largest magnitude
# About ten of the type's own rounding steps.
_REDUCED = {"tf32": 1e-2, "float16": 1e-2, "bfloat16": 8e-2}


@dataclass(frozen=True)
class Precision:
    device: str = "cpu"
    dtype: str = "float32"

    @property
    def reduced(self) -> bool:
        return self.dtype in _REDUCED

    @property
    def tolerance(self) -> float:
        return _REDUCED.get(self.dtype, TOLERANCE)

    @property
    def _stored(self) -> torch.dtype:
        stored: torch.dtype = getattr(torch, self.dtype.replace("tf", "float"))
        return stored

    def tensor(self, array: Array) -> Tensor:
        return torch.tensor(array).to(self.device, self._stored)

    def applied_to(self, model: nn.Module) -> nn.Module:
        return model.to(self.device, self._stored)

    @contextmanager
    def in_force(self) -> Iterator[None]:
        """Check the device. On CUDA, choose between TF32 and true float32."""
        try:
            cuda = torch.zeros(1, dtype=self._stored, device=self.device).is_cuda
            torch.zeros(1, device=self.device).item()
        except (RuntimeError, AssertionError, ImportError, TypeError) as error:
            cause = str(error).partition("\n")[0].partition(". ")[0]
            raise ConversionError(
                f"Cannot use {self.dtype} on the device {self.device!r}: {cause}. "
                "Choose another with --device, such as cpu or cuda:0."
            ) from None
        if self.dtype == "tf32" and not cuda:
            raise ConversionError("tf32 exists only on CUDA. Add --device cuda.")
        before = torch.backends.cudnn.allow_tf32
        torch.backends.cudnn.allow_tf32 = self.dtype == "tf32"
        try:
            yield
        finally:
            torch.backends.cudnn.allow_tf32 = before

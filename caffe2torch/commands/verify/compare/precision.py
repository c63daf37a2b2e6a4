"""Where the model runs and in what type, and the error that this may cause."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from caffe2torch.formats.arrays import Array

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

"""Tensors that depend on no input."""

import torch
from torch import Tensor, nn


class Constant(nn.Module):
    """A tensor filled with one value, on the model's device and in its dtype."""

    value: Tensor

    def __init__(self, shape: tuple[int, ...], value: float = 0.0) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("value", torch.tensor(float(value)), persistent=False)

    def forward(self) -> Tensor:
        return self.value.expand(self.shape).clone()

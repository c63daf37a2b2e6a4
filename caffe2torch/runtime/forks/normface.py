"""NormFace."""

import torch
from torch import Tensor, nn


def pixel_lengths(x: Tensor, order: int) -> Tensor:
    """The L1 or L2 norm over the channels, kept away from zero."""
    if order == 1:
        return x.abs().sum(dim=1, keepdim=True) + 1e-6
    return torch.sqrt(x.square().sum(dim=1, keepdim=True) + 1e-6)


class UnitLength(nn.Module):
    """Divides each pixel by its L1 or L2 norm."""

    def __init__(self, order: int = 2) -> None:
        super().__init__()
        self.order = order

    def forward(self, x: Tensor) -> Tensor:
        return x / pixel_lengths(x, self.order)

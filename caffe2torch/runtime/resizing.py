"""Resizing."""

from torch import Tensor, nn
from torch.nn import functional as F


class Interp(nn.Module):
    """Bilinear resize with aligned corners: n becomes (n - 1) // shrink * zoom + 1."""

    def __init__(self, zoom: int = 1, shrink: int = 1) -> None:
        super().__init__()
        self.zoom, self.shrink = zoom, shrink

    def forward(self, x: Tensor) -> Tensor:
        size = [(n - 1) // self.shrink * self.zoom + 1 for n in x.shape[2:]]
        return F.interpolate(x, size, mode="bilinear", align_corners=True)


class InterpLike(nn.Module):
    """Bilinear resize with aligned corners, to the size of a second map."""

    def forward(self, x: Tensor, like: Tensor) -> Tensor:
        return F.interpolate(x, like.shape[2:], mode="bilinear", align_corners=True)

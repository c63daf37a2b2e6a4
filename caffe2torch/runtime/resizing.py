"""Resizing."""

import torch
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


class InterpLabels(Interp):
    """Like `Interp`, but takes the nearest pixel, so that labels stay labels."""

    def __init__(
        self, zoom: int = 1, shrink: int = 1, size: tuple[int, int] | None = None
    ) -> None:
        super().__init__(zoom, shrink)
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        scaled = [(n - 1) // self.shrink * self.zoom + 1 for n in x.shape[2:]]
        for axis, count in enumerate(self.size or scaled, 2):
            step = (x.shape[axis] - 1) / max(count - 1, 1)
            below, above, share = pixels_around(x, axis, count, step)
            x = x.index_select(axis, torch.where(share < 0.5, below, above))
        return x


class InterpEven(nn.Module):
    """Bilinear resize in which pixel i reads from i * old size / new size.

    A map of odd height first loses a row and a column, and its result gains one each.
    """

    def __init__(
        self, zoom: int = 1, shrink: int = 1, size: tuple[int, int] | None = None
    ) -> None:
        super().__init__()
        self.zoom, self.shrink, self.size = zoom, shrink, size

    def forward(self, x: Tensor) -> Tensor:
        odd = x.shape[2] % 2
        x = x[..., :-1, :-1] if odd else x
        size = self.size or [n // self.shrink * self.zoom for n in x.shape[2:]]
        for axis, count in ((2, size[0] + odd), (3, size[1] + odd)):
            below, above, share = pixels_around(x, axis, count, x.shape[axis] / count)
            share = share.to(x.dtype).reshape(-1, *[1] * (3 - axis))
            x = x.index_select(axis, below).lerp(x.index_select(axis, above), share)
        return x


def pixels_around(
    x: Tensor, axis: int, count: int, step: float
) -> tuple[Tensor, Tensor, Tensor]:
    """For points `step` apart: the pixels before and after, and the latter's share."""
    points = torch.arange(count, dtype=torch.float32, device=x.device) * step
    below = points.long()
    return below, (below + 1).clamp(max=x.shape[axis] - 1), points - below

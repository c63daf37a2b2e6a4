"""Resizing."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class InterpLike(nn.Module):
    """Bilinear resize with aligned corners, to the size of a second map."""

    def forward(self, x: Tensor, like: Tensor) -> Tensor:
        return F.interpolate(x, like.shape[2:], mode="bilinear", align_corners=True)


def pixels_around(
    x: Tensor, axis: int, count: int, step: float
) -> tuple[Tensor, Tensor, Tensor]:
    """For points `step` apart: the pixels before and after, and the latter's share."""
    points = torch.arange(count, dtype=torch.float32, device=x.device) * step
    below = points.long()
    return below, (below + 1).clamp(max=x.shape[axis] - 1), points - below

"""PSPNet, whose Caffe also keeps some older meanings of stock layers."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.normalization import FrozenStatsNorm
from caffe2torch.runtime.layers.resizing import pixels_around


class FrozenBatchNorm(FrozenStatsNorm):
    """Its weight and bias do not learn either."""

    def __init__(self, num_features: int, eps: float = 1e-5) -> None:
        super().__init__(num_features, eps)
        self.requires_grad_(False)


class Interp(nn.Module):
    """Bilinear resize with aligned corners: n becomes (n - 1) // shrink * zoom + 1."""

    def __init__(self, zoom: int = 1, shrink: int = 1) -> None:
        super().__init__()
        self.zoom, self.shrink = zoom, shrink

    def forward(self, x: Tensor) -> Tensor:
        size = [(n - 1) // self.shrink * self.zoom + 1 for n in x.shape[2:]]
        return F.interpolate(x, size, mode="bilinear", align_corners=True)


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

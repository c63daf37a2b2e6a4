"""R-FCN."""

import torch
from torch import Tensor, nn

from caffe2torch.runtime.forks.faster_rcnn import (
    bin_edges,
    pool_bins,
    round_half_away,
    split_regions,
)


class PSROIPooling(nn.Module):
    """R-FCN's mean over each bin of each region. Each bin has channels of its own."""

    def __init__(self, bins: int, scale: float) -> None:
        super().__init__()
        self.bins, self.scale = bins, scale

    def forward(self, x: Tensor, rois: Tensor) -> Tensor:
        image, first, last = split_regions(rois, x.shape[0])
        first = round_half_away(first) * self.scale
        extent = ((round_half_away(last) + 1) * self.scale - first).clamp(min=0.1)
        spans = []
        for axis in (0, 1):
            edges = bin_edges(extent[:, axis], self.bins) + first[:, axis, None]
            spans.append((edges[:, :-1].floor(), edges[:, 1:].ceil()))
        count = self.bins**2
        maps = (
            x.reshape(x.shape[0], -1, count, *x.shape[2:]).transpose(1, 2).flatten(0, 1)
        )
        positions = torch.arange(count, device=x.device).view(self.bins, self.bins)
        return pool_bins(maps, image * count + positions, spans, "mean")

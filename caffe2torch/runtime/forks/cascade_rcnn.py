"""Cascade R-CNN."""

import torch
from torch import Tensor
from torch.nn import functional as F

from caffe2torch.runtime.forks.faster_rcnn import RegionPool, bin_edges, split_regions


class ROIAlign(RegionPool):
    """Cascade R-CNN's bilinear samples at the bins' corners: one more than `size`."""

    def forward(self, x: Tensor, rois: Tensor) -> Tensor:
        image, first, last = split_regions(rois, x.shape[0], self.pad_ratio)
        first, last = first * self.scale - 0.5, last * self.scale - 0.5
        rows, row_shares = self.neighbours(first[:, 0], last[:, 0], 0, x.shape[2])
        columns, column_shares = self.neighbours(first[:, 1], last[:, 1], 1, x.shape[3])
        rows = (image * x.shape[2] + rows) * x.shape[3]
        pixels = rows[:, :, None, :, None] + columns[:, None, :, None]
        shares = row_shares[:, :, None, :, None] * column_shares[:, None, :, None]
        table = x.permute(0, 2, 3, 1).reshape(-1, x.shape[1]).contiguous()
        shares = shares.reshape(-1, 4).to(x.dtype)
        samples = F.embedding_bag(
            pixels.reshape(-1, 4), table, mode="sum", per_sample_weights=shares
        )
        samples = samples.view(*pixels.shape[:3], x.shape[1])
        return samples.permute(0, 3, 1, 2).contiguous()

    def neighbours(
        self, first: Tensor, last: Tensor, axis: int, length: int
    ) -> tuple[Tensor, Tensor]:
        """The two pixels around each point of one axis, and their shares in it."""
        points = first[:, None] + bin_edges(last - first, self.size[axis])
        inside = (points >= -0.5) & (points <= length - 0.5) & (last > first)[:, None]
        points = torch.where(inside, points, 0).clamp(0, length - 1)
        below, share = points.long(), points.frac()
        pixels = torch.stack([below, (below + 1).clamp(max=length - 1)], 2)
        return pixels, torch.stack([1 - share, share], 2) * inside[..., None]

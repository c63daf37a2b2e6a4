"""Cascade R-CNN."""

import math

import torch
from torch import Tensor, nn

from caffe2torch.runtime.forks.faster_rcnn import RegionPool, bin_edges, split_regions
from caffe2torch.runtime.forks.mscnn import BoxOutput
from caffe2torch.runtime.layers.shapes import weighted_rows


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
        samples = weighted_rows(table, pixels.reshape(-1, 4), shares)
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


class BoxGroupOutput(BoxOutput):
    """Takes probabilities and offsets for each level, one map an image and anchor."""

    margin = 1

    def candidates(self, maps: list[Tensor]) -> Tensor:
        found = []
        for at, (stride, anchors) in enumerate(self.levels):
            scores, deltas = (
                torch.unflatten(x, 0, (-1, len(anchors)))
                for x in maps[2 * at : 2 * at + 2]
            )
            boxes, limit = self.moved(deltas, stride, anchors)
            start, end = (
                boxes[..., :2].clamp(min=0),
                (boxes[..., 2:] - 1).minimum(limit),
            )
            scores = 1 - scores[:, :, 0].movedim(1, 3).flatten(1)
            found.append(torch.cat([start, end, scores[..., None]], 2))
        return torch.cat(found, 1)


class ScaleRoute(nn.Module):
    """Keeps the rows whose region's size is from `low` up to, not including, `high`.

    If there is none, it keeps the one that is nearest to the middle of that range.
    """

    def __init__(self, low: float | None = None, high: float | None = None) -> None:
        super().__init__()
        self.low, self.high = low or 0, high or math.inf
        self.middle = math.sqrt((low or high or 256) * (high or low or 256))

    def forward(self, rois: Tensor, *others: Tensor) -> Tensor | tuple[Tensor, ...]:
        boxes = rois.detach().flatten(1).float()
        sides = boxes[:, 3:5] - boxes[:, 1:3]
        size = (sides + 1).where(sides >= 0, 0).prod(1).sqrt()
        kept = (size >= self.low) & (size < self.high)
        distance = (size / self.middle).log().abs()
        nearest = torch.arange(size.shape[0], device=size.device) == distance.argmin()
        kept = kept | (nearest & ~kept.any())
        tops = tuple(x[kept] for x in (rois, *others))
        return tops if others else tops[0]

"""MNC, the cascade for instance segmentation."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.forks.faster_rcnn import (
    RegionPool,
    bin_edges,
    round_half_away,
    split_regions,
)
from caffe2torch.runtime.layers.boxes import move_boxes
from caffe2torch.runtime.layers.resizing import pixels_around


class MaskResize(nn.Module):
    """Bilinear resize in which pixel i reads from i * old size / new size.

    It reads 0 from more than half a pixel past the last one.
    """

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        for count in reversed(self.size):
            below, above, share = pixels_around(x, 3, count, x.shape[3] / count)
            inside = below + share <= x.shape[3] - 0.5
            x = (x[..., below].lerp(x[..., above], share.to(x.dtype)) * inside).mT
        return x.contiguous()


class ROIWarping(RegionPool):
    """One bilinear sample at the first corner of each bin of each region."""

    def forward(self, x: Tensor, rois: Tensor) -> Tensor:
        images, _, height, width = x.shape
        image, *corners = split_regions(rois, images)
        first, last = (round_half_away(corner * self.scale) for corner in corners)
        extent = (last - first).clamp(min=0)
        rows, columns = (
            first[:, axis, None] + bin_edges(extent[:, axis], bins)[:, :-1]
            for axis, bins in enumerate(self.size)
        )
        rows, columns = (
            rows[:, :, None].expand(-1, *self.size),
            columns[:, None].expand(-1, *self.size),
        )
        row, column = rows.clamp(0, height - 1), columns.clamp(0, width - 1)
        inside = ((rows - row).abs() <= 0.5) & ((columns - column).abs() <= 0.5)
        # The images lie below one another, so that one call samples all the regions.
        tall = x.transpose(0, 1).flatten(1, 2)[None]
        tall = tall.to(torch.promote_types(x.dtype, torch.float32))
        grid = torch.stack(
            [(column + 0.5) / width, ((row + 0.5) / height + image) / images], 3
        )
        grid = (2 * grid - 1).where(inside[..., None], -3).flatten(0, 1)[None]
        samples = F.grid_sample(tall, grid.to(tall.dtype), align_corners=False)[0]
        samples = torch.unflatten(samples, 1, (-1, self.size[0])).transpose(0, 1)
        return samples.to(x.dtype).contiguous()


class StageBridge(nn.Module):
    """Moves each region by the offsets of its best class, within the image."""

    @torch.no_grad()
    def forward(
        self, rois: Tensor, deltas: Tensor, scores: Tensor, im_info: Tensor
    ) -> Tensor:
        dtype = torch.promote_types(deltas.dtype, torch.float32)
        columns = 4 * scores.argmax(1, keepdim=True) + torch.arange(
            4, device=rois.device
        )
        chosen = deltas.gather(1, columns).to(dtype)
        boxes = move_boxes(rois[:, 1:].to(dtype), chosen, margin=1)
        boxes = torch.minimum(boxes, im_info.flatten()[[1, 0, 1, 0]].to(dtype) - 1)
        return F.pad(boxes.clamp(min=0), (1, 0))

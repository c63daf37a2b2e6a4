"""MS-CNN."""

import math

import torch
from torch import Tensor, nn

from caffe2torch.runtime.layers.boxes import boxes_around, move_boxes, tile_boxes
from caffe2torch.runtime.layers.precision import widened
from caffe2torch.runtime.layers.shapes import best_first
from caffe2torch.runtime.layers.suppression import non_max_suppression, survivors


class BoxOutput(nn.Module):
    """MS-CNN's proposals. Each of `levels` is a stride and its anchors (width, height).

    Returns K x 5 x 1 x 1 regions (image, xmin, ymin, xmax, ymax), and the same with a
    score. An overlap is a share of the "union", the "smaller" box or the "better" one.
    """

    margin = 0  # what a side counts beyond the distance between its corners

    def __init__(
        self,
        levels: tuple[tuple[int, tuple[tuple[int, int], ...]], ...],
        mean: tuple[float, ...] = (0, 0, 0, 0),
        std: tuple[float, ...] = (1, 1, 1, 1),
        max_shift: float = 0.5,
        max_growth: float = 2.0,
        score_threshold: float = 0.0,
        min_size: float = 15.0,
        top_k: int | None = None,
        nms_threshold: float = 0.5,
        overlap: str = "union",
        keep_top_k: int | None = None,
    ) -> None:
        super().__init__()
        self.levels, self.mean, self.std = levels, mean, std
        self.bounds = [max_shift] * 2 + [math.log(max_growth)] * 2
        self.score_threshold, self.min_size = score_threshold, min_size
        self.top_k, self.keep_top_k = top_k, keep_top_k  # before and after suppression
        self.nms_threshold, self.overlap = nms_threshold, overlap

    @torch.no_grad()
    def forward(self, *maps: Tensor) -> tuple[Tensor, Tensor]:
        found = self.candidates([widened(x) for x in maps])
        sides = found[..., 2:4] - found[..., :2] + self.margin
        alive = (found[..., 4] >= self.score_threshold) & (sides >= self.min_size).all(
            2
        )
        order = best_first(found[..., 4].where(alive, -math.inf), self.top_k)
        found = found.gather(1, order[..., None].expand(-1, -1, 5))
        kept = self.suppress(found[..., :4], alive.gather(1, order))
        image = torch.arange(found.shape[0], dtype=found.dtype, device=found.device)
        rows = torch.cat([image.view(-1, 1, 1).expand_as(found[..., :1]), found], 2)
        rows = rows.flatten(0, 1)[kept.flatten()]
        # Without any box there is a stand-in. Unlike an `if`, this can be traced.
        blank = rows.new_zeros(1, 6)[~kept.any()[None]]
        stand_in = blank[:, :5] + rows.new_tensor([0, 1, 1, 10, 10])
        tops = torch.cat([rows[:, :5], stand_in]), torch.cat([rows, blank])
        regions, scored = (x[..., None, None].to(maps[0].dtype) for x in tops)
        return regions, scored

    def candidates(self, maps: list[Tensor]) -> Tensor:
        """Images x boxes x 5: corners and score. Of equal scores, the first wins."""
        found = []
        for x, (stride, anchors) in zip(maps, self.levels, strict=True):
            boxes, limit = self.moved(x[:, None, -4:], stride, anchors)
            start = boxes[..., :2].clamp(
                min=0
            )  # which moves the box, and does not cut it
            end = start + torch.minimum(boxes[..., 2:] - boxes[..., :2], limit - start)
            scores = (x[:, 1:-4].amax(1) - x[:, 0]).flatten(1)
            found.append(torch.cat([start, end, scores[..., None]], 2))
        return torch.cat(found, 1).flip(1)

    def moved(
        self, deltas: Tensor, stride: int, anchors: tuple[tuple[int, int], ...]
    ) -> tuple[Tensor, Tensor]:
        """Boxes from images x anchors x 4 x H x W, and the image's width and height."""
        size, sides = deltas.shape[3:], deltas.new_tensor(anchors)
        cell = boxes_around(torch.zeros_like(sides), sides)
        tiled = tile_boxes(cell, size, (stride, stride), (0.5, 0.5))
        mean, std, bounds = deltas.new_tensor([self.mean, self.std, self.bounds])
        deltas = deltas.permute(0, 3, 4, 1, 2).flatten(1, 3) * std + mean
        limit = torch.stack([deltas.new_full((), size[at] * stride) for at in (1, 0)])
        return move_boxes(tiled, deltas.clamp(-bounds, bounds)), limit

    def suppress(self, boxes: Tensor, alive: Tensor) -> Tensor:
        """Flags those of each image's boxes that stay. The `alive` come first."""
        share = None if self.overlap == "union" and not self.margin else self.share
        rules = self.nms_threshold, self.keep_top_k
        if torch.compiler.is_compiling():
            return survivors(boxes, alive, *rules, overlap=share)
        kept = torch.zeros_like(alive)
        for own, flags, stay in zip(boxes, alive, kept, strict=True):
            stay[non_max_suppression(own[flags], *rules, overlap=share)] = True
        return kept

    def share(self, better: Tensor, other: Tensor) -> Tensor:
        """How much each of the `better` boxes (rows) overlaps each `other`."""
        a, b = better.movedim(-1, 0)[..., None], other.movedim(-1, 0)[..., None, :]
        width, height = torch.minimum(a[2:], b[2:]) - torch.maximum(a[:2], b[:2])
        shared = (width + self.margin) * (height + self.margin)
        whole, second = ((x[2:] - x[:2] + self.margin).prod(0) for x in (a, b))
        if self.overlap == "union":
            whole = whole + second - shared
        elif self.overlap == "smaller":
            whole = torch.minimum(whole, second)
        return torch.where((width >= 0) & (height > 0) & (whole > 0), shared / whole, 0)


class DecodeBBox(nn.Module):
    """Moves R x 5 regions by the last four of their offsets, without clipping."""

    def __init__(
        self,
        mean: tuple[float, ...] = (0, 0, 0, 0),
        std: tuple[float, ...] = (1, 1, 1, 1),
    ) -> None:
        super().__init__()
        self.mean, self.std = mean, std

    @torch.no_grad()
    def forward(self, deltas: Tensor, rois: Tensor) -> Tensor:
        rows = widened(rois.flatten(1))
        mean, std = rows.new_tensor([self.mean, self.std])
        boxes = move_boxes(rows[:, 1:], deltas.flatten(1)[:, 4:] * std + mean, margin=1)
        rows = torch.cat([rows[:, :1], boxes[:, :2], boxes[:, 2:] - 1], 1)
        return rows[..., None, None].to(rois.dtype)

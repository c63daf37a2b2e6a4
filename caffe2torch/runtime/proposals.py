"""Region proposals."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.boxes import (
    boxes_around,
    move_boxes,
    non_max_suppression,
    tile_boxes,
)


class Proposal(nn.Module):
    """Faster R-CNN's proposals for one image, whose height, width and scale are given.

    The anchors are each of `shapes` (width, height) at each of `scales`. Returns K x 5
    regions (0, xmin, ymin, xmax, ymax, in pixels) and their scores.
    """

    def __init__(
        self,
        shapes: tuple[tuple[int, int], ...],
        scales: tuple[float, ...],
        stride: float,
        base_size: int = 16,
        min_size: int = 16,
        top_k: int = 6000,
        nms_threshold: float = 0.7,
        keep_top_k: int = 300,
    ) -> None:
        super().__init__()
        self.sizes = [(w * s - 1, h * s - 1) for w, h in shapes for s in scales]
        self.stride, self.centre, self.min_size = stride, (base_size - 1) / 2, min_size
        self.top_k, self.keep_top_k = top_k, keep_top_k  # before and after suppression
        self.nms_threshold = nms_threshold

    @torch.no_grad()
    def forward(
        self, scores: Tensor, deltas: Tensor, im_info: Tensor
    ) -> tuple[Tensor, Tensor]:
        if len(scores) != 1:
            raise ValueError(f"Proposals take one image at a time, not {len(scores)}.")
        dtype = torch.promote_types(deltas.dtype, torch.float32)
        deltas, im_info = deltas.to(dtype), im_info.flatten().to(dtype)
        sizes = deltas.new_tensor(self.sizes)
        anchors = boxes_around(torch.full_like(sizes, self.centre), sizes)
        anchors = tile_boxes(anchors, deltas.shape[2:], (self.stride, self.stride))
        boxes = move_boxes(anchors, deltas[0].permute(1, 2, 0).reshape(-1, 4), margin=1)
        boxes = torch.minimum(boxes, im_info[[1, 0, 1, 0]] - 1).clamp(min=0)
        scores = scores[0, len(sizes) :].permute(1, 2, 0).flatten()
        boxes, scores = self.sift(boxes, scores, im_info)
        order = scores.argsort(descending=True, stable=True)[: self.top_k]
        kept = non_max_suppression(
            boxes[order], self.nms_threshold, self.keep_top_k, margin=1
        )
        regions = F.pad(boxes[order[kept]], (1, 0))
        return regions.to(scores.dtype), scores[order[kept]]

    def is_large(self, boxes: Tensor, scale: Tensor) -> Tensor:
        return (boxes[:, 2:] - boxes[:, :2] + 1 >= self.min_size * scale).all(1)

    def sift(
        self, boxes: Tensor, scores: Tensor, im_info: Tensor
    ) -> tuple[Tensor, Tensor]:
        large = self.is_large(boxes, im_info[2])
        return boxes[large], scores[large]


class PVANetProposal(Proposal):
    """Has a scale for each axis, and gives small boxes a score of 0 but keeps them."""

    def sift(
        self, boxes: Tensor, scores: Tensor, im_info: Tensor
    ) -> tuple[Tensor, Tensor]:
        return boxes, scores * self.is_large(boxes, im_info[[3, 2]])

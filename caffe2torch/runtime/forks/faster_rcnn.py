"""Fast and Faster R-CNN. The number of proposals is nominal: the most that are kept."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.boxes import (
    boxes_around,
    move_boxes,
    tile_boxes,
)
from caffe2torch.runtime.layers.distance_losses import row_differences
from caffe2torch.runtime.layers.shapes import best_first
from caffe2torch.runtime.layers.suppression import non_max_suppression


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
        nms_threshold: float | None = 0.7,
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
        order = best_first(scores, self.top_k)
        if self.nms_threshold is not None:
            rules = self.nms_threshold, self.keep_top_k
            order = order[non_max_suppression(boxes[order], *rules, margin=1)]
        return F.pad(boxes[order], (1, 0)).to(scores.dtype), scores[order]

    def is_large(self, boxes: Tensor, scale: Tensor) -> Tensor:
        return (boxes[:, 2:] - boxes[:, :2] + 1 >= self.min_size * scale).all(1)

    def sift(
        self, boxes: Tensor, scores: Tensor, im_info: Tensor
    ) -> tuple[Tensor, Tensor]:
        large = self.is_large(boxes, im_info[2])
        return boxes[large], scores[large]


def round_half_away(x: Tensor) -> Tensor:
    """C's `round`. Torch's sends halves to even."""
    return x.trunc() + (2 * x.frac()).trunc()


def split_regions(
    rois: Tensor, images: int, pad_ratio: float = 0.0
) -> tuple[Tensor, Tensor, Tensor]:
    """Each region's image, first corner and last corner, the corners as y and x."""
    # Bins are cut in float32 whatever the map's type, since rounding moves their edges.
    rois = rois.detach().flatten(1).float()
    # Unlike plain indexing, this refuses an image that is not in the batch, -1 too.
    image = torch.arange(images, device=rois.device).index_select(0, rois[:, 0].long())
    first, last = rois[:, [2, 1]], rois[:, [4, 3]]
    pad = (last - first + 1) * pad_ratio
    return image.view(-1, 1, 1), first - pad, last + pad


def bin_edges(extent: Tensor, bins: int) -> Tensor:
    """R x (bins + 1) even steps from 0 to each extent."""
    # A GPU divides by a plain number through its inverse, which rounds differently.
    step = extent / extent.new_tensor(bins)
    return step[:, None] * torch.arange(bins + 1, device=extent.device)


def pool_bins(
    maps: Tensor, which: Tensor, spans: list[tuple[Tensor, Tensor]], mode: str
) -> Tensor:
    """The "max" or "mean" of each bin, or 0 if it is empty: R x C x rows x columns.

    `which` picks each bin's map. `spans` has the bins' starts and ends in y, then x.
    """
    _, channels, height, width = maps.shape
    top, bottom = (edge.long().clamp(0, height)[:, :, None] for edge in spans[0])
    left, right = (edge.long().clamp(0, width)[:, None] for edge in spans[1])
    if mode == "mean" and torch.onnx.is_in_onnx_export():
        # There a bag is a slow loop. Four running sums give a bin's sum as well.
        sums = F.pad(maps.double().cumsum(2).cumsum(3), (1, 0, 1, 0)).movedim(1, 3)
        lower = sums[which, bottom, right] - sums[which, bottom, left]
        total = lower - (sums[which, top, right] - sums[which, top, left])
        area = ((bottom - top).clamp(min=0) * (right - left).clamp(min=0))[..., None]
        return (total.to(maps.dtype) / area).where(area > 0, 0).movedim(3, 1)
    corners = (which * height + top) * width + left
    widths = (right - left).clamp(min=0).expand_as(corners)
    areas = ((bottom - top).clamp(min=0) * widths).flatten()
    offsets, owners = areas.cumsum(0) - areas, torch.repeat_interleave(areas)
    places = torch.arange(owners.shape[0], device=maps.device) - offsets[owners]
    widths = widths.flatten()[owners]
    pixels = corners.flatten()[owners] + places // widths * width + places % widths
    table = maps.permute(0, 2, 3, 1).reshape(-1, channels).contiguous()
    pooled = F.embedding_bag(pixels, table, offsets, mode=mode)
    return pooled.view(*corners.shape, channels).permute(0, 3, 1, 2).contiguous()


class RegionPool(nn.Module):
    """`scale` takes regions to the map's size, after `pad_ratio` has widened them."""

    def __init__(
        self, size: tuple[int, int], scale: float = 1.0, pad_ratio: float = 0.0
    ) -> None:
        super().__init__()
        self.size, self.scale, self.pad_ratio = size, scale, pad_ratio


class ROIPooling(RegionPool):
    """Fast R-CNN's maximum over each bin of each region."""

    def forward(self, x: Tensor, rois: Tensor) -> Tensor:
        image, first, last = split_regions(rois, x.shape[0], self.pad_ratio)
        first = round_half_away(first * self.scale)
        extent = (round_half_away(last * self.scale) - first + 1).clamp(min=1)
        if torch.onnx.is_in_onnx_export():  # which has this very layer
            corners = torch.cat([first.flip(1), (first + extent - 1).flip(1)], 1)
            return torch.onnx.ops.symbolic(
                "MaxRoiPool",
                [x, torch.cat([image[:, 0].to(corners), corners], 1)],
                {"pooled_shape": list(self.size)},
                dtype=x.dtype,
                shape=[rois.shape[0], x.shape[1], *self.size],
            )
        spans = []
        for axis, bins in enumerate(self.size):
            edges, start = bin_edges(extent[:, axis], bins), first[:, axis, None]
            spans.append((start + edges[:, :-1].floor(), start + edges[:, 1:].ceil()))
        return pool_bins(x, image, spans, "max")


class SmoothL1Loss(nn.Module):
    """The Huber loss of box regression: quadratic within 1 / sigma**2, then linear.

    `inside` weights the differences and `outside` the costs. The sum is divided by the
    "batch_size", by the "positions" (the values of one channel), or by a number.
    """

    def __init__(self, sigma: float = 1.0, divisor: str | float = "batch_size") -> None:
        super().__init__()
        self.beta, self.divisor = 1 / sigma**2, divisor

    def forward(
        self,
        a: Tensor,
        b: Tensor,
        inside: Tensor | None = None,
        outside: Tensor | None = None,
    ) -> Tensor:
        x = row_differences(a, b)
        if inside is not None:
            x = x * inside.reshape_as(x)
        x = F.smooth_l1_loss(x, torch.zeros_like(x), reduction="none", beta=self.beta)
        if outside is not None:
            x = x * outside.reshape_as(x)
        if isinstance(self.divisor, str):
            count = a.shape[0] if self.divisor == "batch_size" else a[:, 0].numel()
            return x.sum() / count
        return x.sum() / self.divisor

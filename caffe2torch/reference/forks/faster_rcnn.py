"""Fast and Faster R-CNN. The number of proposals is nominal: the most that are kept."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from caffe2torch.formats.param_str import read_param_str
from caffe2torch.reference.context import Array, Context, Message, computes
from caffe2torch.reference.layers.boxes import corners, falling, suppress
from caffe2torch.reference.layers.losses import as_rows, divisor
from caffe2torch.reference.layers.windows import spatial

f32 = np.float32
Ends = tuple[f32, f32]


@computes(
    "rpn.proposal_layer.ProposalLayer",
    "lib.rpn.proposal_layer.ProposalLayer",
    "proposal_layer.ProposalLayer",
)
def python_proposal(layer: Context, *bottoms: Array) -> list[Array]:
    settings = read_param_str(layer.fields.python_param.param_str)
    return proposals(layer, settings, *bottoms)


def proposed_boxes(given: dict[str, Any], deltas: Array, info: Array) -> Array:
    settings = {"ratios": [0.5, 1, 2], "scales": [8.0, 16, 32], **given}
    widths = np.round(np.sqrt(256 / np.array(settings["ratios"])))
    heights = np.round(widths * settings["ratios"])
    sides = [np.outer(side, settings["scales"]).ravel() for side in (widths, heights)]
    return moved_anchors(sides, 16, np.ravel(settings["feat_stride"])[0], deltas, info)


def proposals(layer: Context, given: dict[str, Any], *bottoms: Array) -> list[Array]:
    scores, deltas, im_info = bottoms
    boxes = proposed_boxes(given, deltas, info := im_info.ravel())
    large = (boxes[:, 2:] - boxes[:, :2] + 1).min(1) >= 16 * info[2]
    before, after = (12000, 2000) if layer.source.phase == "train" else (6000, 300)
    rois, best = best_boxes(boxes[large], foreground(scores)[large], before, 0.7, after)
    return [rois, best[:, None]]


def foreground(scores: Array) -> Array:
    return np.split(scores[0], 2)[1].transpose(1, 2, 0).ravel()


def moved_anchors(
    sides: list[Array], base: int, stride: float, deltas: Array, info: Array
) -> Array:
    w, h = sides
    dx, dy, dw, dh = deltas.reshape(-1, 4, *deltas.shape[2:]).transpose(1, 2, 3, 0)
    y, x = np.indices(deltas.shape[2:])[..., None] * stride + base / 2
    boxes = corners(x + dx * w, y + dy * h, np.exp(dw) * w, np.exp(dh) * h)
    boxes = np.maximum(np.minimum(boxes, info[[1, 0, 1, 0]] - 1), 0)
    return np.asarray(boxes, np.float32).reshape(-1, 4)


def best_boxes(
    boxes: Array, scores: Array, before: int, threshold: float, after: int
) -> list[Array]:
    order = falling(scores)[:before]
    order = order[suppress(boxes[order], threshold, extra=1, most=after)]
    return [np.insert(boxes[order], 0, 0, axis=1), scores[order]]


def nearest_int(x: f32) -> int:
    return int(math.copysign(math.floor(abs(float(x)) + 0.5), x))


def between(start: int, end: int) -> slice:
    return slice(max(start, 0), max(end, 0))


def regions(rois: Array) -> Iterator[tuple[int, Ends, Ends]]:
    for image, x1, y1, x2, y2 in rois.reshape(-1, 5):
        yield int(image), (y1, y2), (x1, x2)


def on_map(p: Message, ends: Ends) -> Ends:
    pad = (ends[1] - ends[0] + f32(1)) * f32(p.pad_ratio)
    scale = f32(p.spatial_scale)
    return (ends[0] - pad) * scale, (ends[1] + pad) * scale


@computes("ROIPooling")
def roi_pooling(layer: Context, x: Array, rois: Array) -> Array:
    def cells(ends: Ends, count: int) -> Iterator[slice]:
        a, b = map(nearest_int, on_map(p, ends))
        size = f32(max(b - a + 1, 1)) / f32(count)
        for i in range(count):
            start, end = math.floor(f32(i) * size), math.ceil(f32(i + 1) * size)
            yield between(a + start, a + end)

    p = layer.fields.roi_pooling_param
    height, width = spatial(p, "pooled_size", 2)
    y = np.zeros((len(rois), x.shape[1], height, width), f32)
    for pooled, (image, down, across) in zip(y, regions(rois), strict=True):
        for i, rows in enumerate(cells(down, height)):
            for j, columns in enumerate(cells(across, width)):
                if (window := x[image, :, rows, columns]).size:
                    pooled[:, i, j] = window.max((1, 2))
    return y


@computes("SmoothL1Loss")
def smooth_l1_loss(layer: Context, a: Array, b: Array, *weights: Array) -> Array:
    p, s = layer.fields.loss_param, layer.fields.smooth_l1_loss_param.sigma**2
    inside, outside, *_ = *map(as_rows, weights), 1, 1
    d = np.abs(inside * (as_rows(a) - as_rows(b)))
    total = (outside * np.where(d < 1 / s, s * d**2 / 2, d - 0.5 / s)).sum()
    positions = len(a)
    if layer.dialect.meaning("SmoothL1Loss", layer.source) == "rfcn":
        positions *= int(np.prod(a.shape[2:]))
    return np.asarray(total / divisor(p, "VALID", positions, positions, len(a)))

"""MS-CNN."""

import numpy as np

from caffe2torch.reference.context import Array, Context, Message, computes
from caffe2torch.reference.layers.boxes import corners, falling


def scaled(layer: Context, deltas: Array) -> Array:
    """Offsets, along the last axis, as they were before they were normalized."""
    p = layer.fields.bbox_reg_param
    return deltas * p.bbox_std + p.bbox_mean if p.bbox_mean and p.bbox_std else deltas


def placed(
    layer: Context, p: Message, deltas: Array, width: int, height: int, stride: int
) -> Array:
    """The box of each cell, from one anchor's 4 x H x W offsets."""
    d = scaled(layer, deltas.reshape(4, -1).T).T
    dx, dy = d[:2].clip(-1 / p.field_xyr, 1 / p.field_xyr)
    dw, dh = np.exp(d[2:].clip(-np.log(p.field_whr), np.log(p.field_whr)))
    y, x = (np.indices(deltas.shape[1:]).reshape(2, -1) + 0.5) * stride
    return corners(x + dx * width, y + dy * height, dw * width, dh * height)


@computes("BoxOutput")
def box_output(layer: Context, *maps: Array) -> list[Array]:
    p, images = layer.fields.box_output_param, []
    for image in range(len(maps[0])):
        found = []
        levels = zip(maps, p.field_w, p.field_h, p.downsample_rate, strict=True)
        for x, width, height, stride in levels:
            boxes = placed(layer, p, x[image, -4:], width, height, stride)
            start, sides = np.maximum(boxes[:, :2], 0), boxes[:, 2:] - boxes[:, :2]
            end = np.minimum(start + sides, np.array(x.shape[:1:-1]) * stride)
            scores = x[image, 1:-4].max(0) - x[image, 0]
            found.append(np.column_stack([start, end, scores.ravel()]))
        images.append(np.concatenate(found)[::-1])
    return best_of(p, images, 0)


def best_of(p: Message, images: list[Array], extra: int) -> list[Array]:
    """Both tops, from each image's rows of corners and a score."""
    rows = []
    for image, found in enumerate(images):
        large = (found[:, 2:4] - found[:, :2] + extra).min(1) >= p.min_size
        found = found[large & (found[:, 4] >= np.float32(p.fg_thr))]
        found = found[falling(found[:, 4])[: p.max_nms_num or None]]
        for _ in range(p.max_post_nms_num or len(found)):
            if len(found):
                best, found = found[0], found[1:]
                rows.append([image, *best])
                found = found[_overlaps(p, best, found, extra) <= p.iou_thr]
    tops = [row[:5] for row in rows] or [[0, 1, 1, 10, 10]], rows or [[0] * 6]
    return [np.array(top)[..., None, None] for top in tops]


def _overlaps(p: Message, box: Array, others: Array, extra: int) -> Array:
    w, h = (np.minimum(box[2:4], others[:, 2:4]) - np.maximum(box[:2], others[:, :2])).T
    common = (w + extra) * (h + extra)
    a, b = ((x[..., 2:4] - x[..., :2] + extra).prod(-1) for x in (box, others))
    whole = {"IOU": a + b - common, "IOMU": np.minimum(a, b), "IOFU": a}[p.nms_type]
    return np.where((w < 0) | (h <= 0) | (whole <= 0), 0, common / whole)


@computes("DecodeBBox")
def decode_bbox(layer: Context, deltas: Array, rois: Array, *truth: Array) -> Array:
    image, x1, y1, x2, y2 = rois.reshape(-1, 5).T
    dx, dy, dw, dh = scaled(layer, deltas.reshape(-1, 8)[:, 4:]).T
    w, h = x2 - x1 + 1, y2 - y1 + 1
    x, y = (x1 + x2) / 2 + dx * w, (y1 + y2) / 2 + dy * h
    boxes = corners(x, y, np.exp(dw) * w - 1, np.exp(dh) * h - 1)
    return np.column_stack([image, boxes])[..., None, None]

"""The ports of Darknet's YOLO."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.ssd import detection_rows
from caffe2torch.reference.layers.activations import bnll
from caffe2torch.reference.layers.boxes import corners, falling, suppress
from caffe2torch.reference.layers.pooling import pooled, rounds_up
from caffe2torch.reference.layers.windows import spatial


@computes("Pooling", meaning="darknet-tiny")
def pooling_with_extra_row(layer: Context, x: Array) -> list[Array]:
    p = layer.fields.pooling_param
    overlap = spatial(p, "kernel_size", 2)[0] - spatial(p, "stride", 2, 1)[0]
    return pooled(layer, x, rounds_up(p), extra=overlap > 0 and overlap % 2 == 1)


@computes("Mish")
def mish(layer: Context, x: Array) -> Array:
    y: Array = x * np.tanh(bnll(layer, x))
    return y


@computes("Reorg")
def reorg(layer: Context, x: Array) -> Array:
    """Darknet pairs each position of the bottom's shape with one of a wider map."""
    p = layer.fields.reorg_param
    (n, c, h, w), s = x.shape, p.stride
    channel, row, column = np.indices((c, h, w))
    offset, plane = np.divmod(channel, c // (s * s))
    wide = ((plane * h + row) * s + offset // s) * w * s + column * s + offset % s
    flat, pairs = x.reshape(n, -1), wide.ravel()
    if p.reverse:
        return flat[:, np.argsort(pairs)].reshape(n, -1, h * s, w * s)
    return flat[:, pairs].reshape(n, -1, h // s, w // s)


@computes("Yolov3DetectionOutput")
def yolov3_detection_output(layer: Context, *maps: Array) -> Array:
    p = layer.fields.yolov3_detection_output_param
    biases, rows = np.array(p.biases, np.float32), []
    for index, x in enumerate(maps):
        images, _, height, width = x.shape
        v = x.reshape(images, p.num_box, -1, height, width).transpose(2, 0, 3, 4, 1)
        chance, stride = 1 / (1 + np.exp(-v)), p.anchors_scale[index]
        start = index * (len(p.mask) // p.mask_group_num)
        mask = np.array(p.mask[start : start + p.num_box])
        anchor_w, anchor_h = biases[2 * mask], biases[2 * mask + 1]
        row, column = np.indices((height, width), np.float32)[..., None]
        boxes = corners(
            (column + chance[0]) / width,
            (row + chance[1]) / height,
            np.exp(v[2]) * anchor_w / (width * stride),
            np.exp(v[3]) * anchor_h / (height * stride),
        )
        scores = np.moveaxis(chance[4] * chance[5:], 0, -1)
        for *at, label in np.argwhere(scores > p.confidence_threshold):
            rows.append([0, label + 1, scores[(*at, label)], *boxes[tuple(at)]])
    table = np.array(rows, np.float32).reshape(-1, 7)
    table = table[falling(table[:, 2])]
    kept = suppress(table[:, 3:], p.nms_threshold, drops_equal=True)
    return detection_rows(list(table[kept]), len(maps[0]))


@computes("Region")
def region(layer: Context, x: Array) -> Array:
    p = layer.fields.region_param
    boxes = np.moveaxis(x, 1, 3).reshape(-1, 5 + p.classes).copy()
    boxes[:, 4] = 1 / (1 + np.exp(-boxes[:, 4]))
    if p.softmax:
        odds = np.exp(boxes[:, 5:] - boxes[:, 5:].max(1, keepdims=True))
        boxes[:, 5:] = odds / odds.sum(1, keepdims=True)
    return boxes.reshape(x.shape)

"""SSD, and RefineDet after it."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from caffe2torch.reference.context import Array, Context, Message, computes
from caffe2torch.reference.layers.boxes import corners, falling, suppress
from caffe2torch.reference.layers.normalization import by_channel

Prior = tuple[float, float, float, float]  # shift in x and y, width, height


@computes("Normalize")
def normalize(layer: Context, x: Array) -> Array:
    p = layer.fields.norm_param
    by_pixel = layer.dialect.meaning("norm_param") in ("picanet", "dsclrcn")
    axes = tuple(range(1, x.ndim if p.get("across_spatial", not by_pixel) else 2))
    eps = p.get("eps", 1e-6 if by_pixel else 1e-10)
    length = np.sqrt((x * x).sum(axes, np.float64, keepdims=True) + eps)
    y: Array = by_channel(layer.blobs[0], x) * x / length
    return y


@computes("Permute")
def permute(layer: Context, x: Array) -> Array:
    order = layer.fields.permute_param.order
    return np.moveaxis(x, order, range(len(order)))


@computes("PriorBox")
def prior_box(layer: Context, x: Array, image: Array) -> Array:
    p = layer.fields.prior_box_param
    share = 0.5 if p.reduce_boxes else 1
    priors = cell_priors(p, lambda size: [(0, 0, size * share, size * share)])
    return spread_priors(p, list(priors), x, image)


def cell_priors(
    p: Message, squares: Callable[[Any], list[Prior]], cut: type = int
) -> Iterator[Prior]:
    ratios = [1.0]
    for ratio in p.aspect_ratio:
        if np.abs(np.subtract(ratios, ratio)).min() >= 1e-6:
            ratios.extend([ratio, 1 / ratio][: 1 + p.flip])
    for index, size in enumerate(cut(np.float32(size)) for size in p.min_size):
        yield from squares(size)
        if p.max_size:
            side = (size * cut(np.float32(p.max_size[index]))) ** 0.5
            yield 0, 0, side, side
        for ratio in ratios[1:]:
            yield 0, 0, size * ratio**0.5, size / ratio**0.5


def spread_priors(
    p: Message,
    priors: list[Prior],
    x: Array,
    image: Array,
    offset: tuple[float, float] | None = None,
    clip: bool = False,
) -> Array:
    height = p.img_h or p.img_size or image.shape[2]
    width = p.img_w or p.img_size or image.shape[3]
    row, column = np.indices(x.shape[2:]).reshape(2, -1, 1) + np.reshape(
        offset or p.offset, (-1, 1, 1)
    )
    centre_y = row * (p.step_h or p.step or height / x.shape[2])
    centre_x = column * (p.step_w or p.step or width / x.shape[3])
    dx, dy, w, h = np.transpose(priors)
    boxes = corners(centre_x + dx, centre_y + dy, w, h) / [width, height, width, height]
    boxes = boxes.clip(0, 1) if clip or p.clip else boxes
    variances = np.broadcast_to(p.variance or 0.1, boxes.shape)
    return np.reshape([boxes, variances], (1, 2, -1))


@computes("DetectionOutput")
def detection_output(
    layer: Context, loc: Array, conf: Array, priors: Array, *first_stage: Array
) -> Array:
    p = layer.fields.detection_output_param
    priors, variances = priors[0].reshape(2, -1, 4)
    rows = []
    for image in range(len(loc)):
        deltas = loc[image].reshape(len(priors), -1, 4)
        scores, starts = conf[image].reshape(len(priors), -1).copy(), priors
        if first_stage:
            objectness = first_stage[0][image].ravel()[1::2]
            scores[objectness < p.objectness_score] = np.arange(p.num_classes) == 0
        if len(first_stage) == 2:
            starts = _decode(p, priors, first_stage[1][image].reshape(-1, 4), variances)
        found = []
        for label in range(p.num_classes):
            if label != p.background_label_id:
                own = deltas[:, 0 if p.share_location else label]
                boxes = _decode(p, starts, own, variances)
                for at in _survivors(p, boxes, scores[:, label]):
                    found.append([image, label, scores[at, label], *boxes[at]])
        if 0 <= p.keep_top_k < len(found):
            best = falling(np.array([row[2] for row in found]))[: p.keep_top_k]
            found = [found[at] for at in sorted(best)]
        rows += found
    return detection_rows(rows, len(loc))


def _survivors(p: Message, boxes: Array, scores: Array) -> Array:
    order, nms = falling(scores), p.nms_param
    order = order[scores[order] > p.get("confidence_threshold", -np.inf)]
    if nms.get("top_k", -1) >= 0:
        order = order[: nms.top_k]
    kept = suppress(boxes[order], nms.nms_threshold, eta=nms.eta)
    return np.asarray(order[kept])


def _decode(p: Message, priors: Array, deltas: Array, variances: Array) -> Array:
    d = deltas if p.variance_encoded_in_target else deltas * variances
    left, top, right, bottom = priors.T
    w, h = right - left, bottom - top
    if p.code_type == "CENTER_SIZE":
        x, y = (left + right) / 2 + d[:, 0] * w, (top + bottom) / 2 + d[:, 1] * h
        return corners(x, y, np.exp(d[:, 2]) * w, np.exp(d[:, 3]) * h)
    units = np.stack([w, h, w, h], 1) if p.code_type == "CORNER_SIZE" else 1
    return np.asarray(priors + d * units)


def detection_rows(rows: list[Any], images: int) -> Array:
    nothing = [[image, -1, -1, -1, -1, -1, -1] for image in range(images)]
    return np.array([[rows or nothing]])

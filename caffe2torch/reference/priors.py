"""The default boxes of single-shot detectors."""

from collections.abc import Callable, Iterator

import numpy as np

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.message import Message
from caffe2torch.reference.boxes import corners
from caffe2torch.reference.forward import Context, computes

Prior = tuple[float, float, float, float]  # shift in x and y, width, height


@computes("PriorBox")
def prior_box(layer: Context, x: Array, image: Array) -> Array:
    p = layer.fields.prior_box_param
    share = 0.5 if p.reduce_boxes else 1
    priors = _priors(p, lambda size: [(0, 0, size * share, size * share)])
    return _spread(p, list(priors), x, image)


@computes("PriorBox", meaning="faceboxes")
def dense_prior_box(layer: Context, x: Array, image: Array) -> Array:
    def squares(size: int) -> list[Prior]:
        shifts = range(-16, 16, size // 4) if size in (32, 64) else range(1)
        return [(dx, dy, size - 1, size - 1) for dy in shifts for dx in shifts]

    p = layer.fields.prior_box_param
    if p.reduce_boxes:
        return prior_box(layer, x, image)
    return _spread(p, list(_priors(p, squares)), x, image)


@computes("PriorBoxClustered")
def prior_box_clustered(layer: Context, x: Array, image: Array) -> Array:
    p = layer.fields.prior_box_param
    priors = [(0.0, 0.0, w, h) for w, h in zip(p.width, p.height, strict=True)]
    return _spread(p, priors, x, image)


def _priors(p: Message, squares: Callable[[int], list[Prior]]) -> Iterator[Prior]:
    ratios = [1.0]
    for ratio in p.aspect_ratio:
        if np.abs(np.subtract(ratios, ratio)).min() >= 1e-6:
            ratios.extend([ratio, 1 / ratio][: 1 + p.flip])
    for index, size in enumerate(int(np.float32(size)) for size in p.min_size):
        yield from squares(size)
        if p.max_size:
            side = (size * int(np.float32(p.max_size[index]))) ** 0.5
            yield 0, 0, side, side
        for ratio in ratios[1:]:
            yield 0, 0, size * ratio**0.5, size / ratio**0.5


def _spread(p: Message, priors: list[Prior], x: Array, image: Array) -> Array:
    height = p.img_h or p.img_size or image.shape[2]
    width = p.img_w or p.img_size or image.shape[3]
    row, column = np.indices(x.shape[2:]).reshape(2, -1, 1) + p.offset
    centre_y = row * (p.step_h or p.step or height / x.shape[2])
    centre_x = column * (p.step_w or p.step or width / x.shape[3])
    dx, dy, w, h = np.transpose(priors)
    boxes = corners(centre_x + dx, centre_y + dy, w, h) / [width, height, width, height]
    boxes = boxes.clip(0, 1) if p.clip else boxes
    variances = np.broadcast_to(p.variance or 0.1, boxes.shape)
    return np.reshape([boxes, variances], (1, 2, -1))

"""TextBoxes and TextBoxes++."""

import numpy as np

from caffe2torch.reference.context import Array, Context, Message, computes
from caffe2torch.reference.forks.ssd import (
    cell_priors,
    detection_output,
    prior_box,
    spread_priors,
)


def _copies(
    p: Message, x: Array, image: Array, offsets: list[tuple[float, float]], early: bool
) -> Array:
    share = 0.5 if p.reduce_boxes else 1
    cut = float if early else int
    priors = list(cell_priors(p, lambda n: [(0, 0, n * share, n * share)], cut))
    clip = p.get("clip", early)
    each = [spread_priors(p, priors, x, image, pair, clip) for pair in offsets]
    return np.stack([one.reshape(2, -1, 4) for one in each], 2).reshape(1, 2, -1)


@computes("PriorBox", meaning="textboxes")
def doubled_prior_box(layer: Context, x: Array, image: Array) -> Array:
    return _copies(layer.fields.prior_box_param, x, image, [(0.5, 0.5), (1, 0.5)], True)


@computes("PriorBox", meaning="textboxes-plus")
def shifted_prior_box(layer: Context, x: Array, image: Array) -> Array:
    p = layer.fields.prior_box_param
    if p.offset_h:
        return _copies(
            p, x, image, list(zip(p.offset_h, p.offset_w, strict=True)), True
        )
    if p.denser_prior_boxes:
        return _copies(p, x, image, [(p.offset, p.offset), (1, p.offset)], False)
    return prior_box(layer, x, image)


@computes("DetectionOutput", meaning="textboxes")
def clipped_detections(layer: Context, *bottoms: Array) -> Array:
    rows = detection_output(layer, *bottoms)
    if rows[0, 0, 0, 1] < 0:
        return np.full((1, 1, 1, 7), -1)
    rows[..., 3:] = rows[..., 3:].clip(0, 1)
    return rows

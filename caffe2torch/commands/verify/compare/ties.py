"""Layers that choose: at a near tie, two right answers can be far apart."""

from collections.abc import Sequence

import numpy as np

from caffe2torch.commands.verify.compare.difference import gaps, magnitude
from caffe2torch.formats.arrays import Array
from caffe2torch.net.layer import Blob, Layer

_DETECTION_COLUMNS, _SCORE = 7, 2
FEW = 0.01  # the share of a blob that ties may account for
VERY_FEW = 0.002


def holds_indices(layer: Layer, blob: Blob) -> bool:
    return not layer.is_input and layer.holds(blob) in ("classes", "pixels")


def finds_boxes(layer: Layer) -> bool:
    return layer.traits.tops.get(0) in ("boxes", "rois")


def chooses(layer: Layer, blob: Blob | None = None) -> bool:
    """Whether the least change of input can change a top (or any top) by much."""
    tops = layer.tops if blob is None else [blob]
    return layer.traits.discrete or any(holds_indices(layer, top) for top in tops)


def scores_of(boxes: Array) -> Array | None:
    """A detector's scores, where -1 means no box. Proposals have none."""
    return boxes[..., _SCORE] if boxes.shape[-1:] == (_DETECTION_COLUMNS,) else None


def is_tie(
    layers: Sequence[Layer],
    blob: Blob,
    bottom: Array | None,
    pair: tuple[Array, Array],
    tolerance: float,
    exact: bool,
) -> bool:
    """Whether rounding explains why `layers` gave another value for a blob.

    `pair` is Caffe's value and the model's. `bottom` is the last layer's first input,
    and `exact` says that both sides had the very same one: then a tie must be broken
    as Caffe breaks it.
    """
    layer, (expected, found) = layers[-1], pair
    if finds_boxes(layer):
        return _same_boxes(expected, found, tolerance, exact)
    if exact or expected.shape != found.shape:
        return False
    if holds_indices(layer, blob) and bottom is not None:
        chosen = [_chosen(layer, blob, bottom, indices) for indices in pair]
        return bool(gaps(*chosen).max() <= tolerance * magnitude(bottom))
    if layer.holds(blob) == "flags" and bottom is not None:
        margins = np.abs(bottom - layer.fields.threshold_param.threshold)
        return bool(margins[expected != found].max() <= tolerance * magnitude(bottom))
    if not (chooses(layer, blob) or any(map(chooses, layers[:-1]))):
        return False
    if len(layers) == 1:  # only its input's rounding to a short type can be the cause
        return tolerance >= FEW
    return bool((gaps(expected, found) > tolerance * magnitude(expected)).mean() <= FEW)


def _chosen(layer: Layer, blob: Blob, bottom: Array, indices: Array) -> Array:
    """The bottom's values at a mask or an argmax; NaN where it points outside."""
    p, axis = layer.fields.argmax_param, 2
    if layer.holds(blob) == "pixels":
        bottom, indices = (x.reshape(*x.shape[:2], -1) for x in (bottom, indices))
    elif p.has("axis"):
        axis = p.axis
    else:
        bottom = bottom.reshape(len(bottom), 1, -1)
        indices = indices[:, :1].reshape(len(indices), 1, -1)
    inside = (indices >= 0) & (indices < bottom.shape[axis])
    values = np.take_along_axis(bottom, np.where(inside, indices, 0).astype(int), axis)
    return np.where(inside, values, np.nan)


def _same_boxes(expected: Array, found: Array, tolerance: float, exact: bool) -> bool:
    if expected.ndim != found.ndim or not (expected.size and found.size):
        return False
    a, b = (x.reshape(-1, x.shape[-1] if x.ndim > 1 else 1) for x in (expected, found))
    if a.shape[1] != b.shape[1]:
        return False
    margins = tolerance * np.array([magnitude(column) for column in a.T])
    if a.shape == b.shape and _only_ties_moved(a, b, margins):
        return True
    unmatched = max(
        sum(not (np.abs(others - box) <= margins).all(axis=1).any() for box in boxes)
        for boxes, others in ((a, b), (b, a))
    )
    if exact:  # the layer's own rounding tips very few overlaps
        return 0 < unmatched <= VERY_FEW * len(a)
    allowed = max(FEW, min(10 * tolerance, 0.5)) * len(a)
    return unmatched < len(a) and unmatched <= max(1, allowed)


def _only_ties_moved(a: Array, b: Array, margins: Array) -> bool:
    """Caffe leaves open the order of equal scores, and which of them make the cut."""
    moved = (gaps(a, b) > margins).any(axis=1)
    scores = scores_of(a)
    if scores is None:  # so a tie shows only as neighbours that changed places
        swapped = np.flatnonzero(moved)
        if len(swapped) % 2 or (np.diff(swapped)[::2] != 1).any():
            return False
        back = b[swapped.reshape(-1, 2)[:, ::-1].ravel()]
        few = len(swapped) <= max(2, 2 * FEW * len(a))
        return few and bool((gaps(a[swapped], back) <= margins).all())
    rivals = [np.isclose(scores, score, 1e-6, 0).sum() for score in scores[moved]]
    tied = np.all((np.array(rivals) > 1) | (scores[moved] == scores.min()))
    return bool(tied and gaps(scores, b[:, _SCORE]).max() <= margins[_SCORE])

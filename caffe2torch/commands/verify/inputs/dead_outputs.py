"""Finds outputs that would agree with anything."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from caffe2torch.commands.verify.compare import ties
from caffe2torch.commands.verify.compare.difference import compare
from caffe2torch.commands.verify.compare.precision import TOLERANCE
from caffe2torch.commands.verify.subject import Inputs, Subject, as_array
from caffe2torch.formats.arrays import Array
from caffe2torch.model.probes import Crash, Stop
from caffe2torch.net.layer import Blob, Layer

MOST_CERTAIN = 20  # boxes with a score of 1, among which NMS has nothing to go by


def dead_outputs(
    subject: Subject,
    inputs: Inputs,
    images: Sequence[Blob],
    found: Mapping[Blob, Array] | None = None,
) -> dict[str, str]:
    """The reason, for each output that says nothing about the layers before it.

    `found` are the model's outputs for these inputs, if it has run on them already.
    """
    wiring, random = subject.wiring, np.random.RandomState(2)
    found, dead = _outputs(subject, inputs) if found is None else found, {}
    responsive = []
    touched = wiring.downstream(images, _with_values).difference(images)
    for blob, x in found.items():
        layer = wiring.makers[blob]
        if _is_statistic(layer, blob) or blob not in touched:
            continue
        if reason := _lifeless(layer, blob, x):
            dead[blob.name] = reason
        elif not ties.chooses(layer, blob):
            responsive.append(blob)
    if responsive and not dead:
        other = dict(inputs)
        for name, _ in images:
            x = np.nan_to_num(inputs[name])
            low, high = float(x.min()), float(x.max())
            noise = random.uniform(low, high if high > low else low + 1, x.shape)
            other[name] = np.asarray(noise, np.float32)
        for blob, x in _outputs(subject, other).items():
            if blob in responsive and compare(found[blob], x).error <= TOLERANCE:
                dead[blob.name] = "does not change with the input"
    return dead


def _is_statistic(layer: Layer, blob: Blob) -> bool:
    """An accuracy, which is often 0 on seeded labels, or a schedule's value."""
    return layer.traits.metric or layer.holds(blob) == "schedule"


def _with_values(layer: Layer, blob: Blob) -> Sequence[Blob]:
    """The tops that depend on a bottom's values, and not only on its size."""
    return () if layer.needs(layer.bottoms.index(blob)) == "size" else layer.tops


def _lifeless(layer: Layer, blob: Blob, x: Array) -> str | None:
    scores = ties.scores_of(x) if ties.finds_boxes(layer) else None
    if not x.size or (scores is not None and (scores == -1).all()):
        return "holds no detection" if ties.finds_boxes(layer) else "is empty"
    if scores is not None and (scores >= 1 - TOLERANCE).sum() > MOST_CERTAIN:
        return "is saturated"
    low, high = x.min(), x.max()
    if not np.isfinite([low, high]).all():
        return "holds NaN or infinity"
    if x.size > max(x.shape[:1], default=1) and low == high:
        return f"is {low:g} everywhere"
    if abs(max(high, -low) - 1) > TOLERANCE:
        return None
    sizes = np.abs(x)
    if ((np.abs(sizes - 1) <= TOLERANCE) | (sizes <= TOLERANCE)).all():
        return None if ties.chooses(layer, blob) else "is saturated"
    return None


def _outputs(subject: Subject, inputs: Inputs) -> dict[Blob, Array]:
    found = {}

    def see(stop: Stop, value: Tensor) -> Tensor:
        if stop.returned:
            found[stop.blob] = as_array(value)
        return value

    try:
        subject.run(inputs, see)
    except Crash:  # the comparison will trace it to its layer
        return {}
    return found

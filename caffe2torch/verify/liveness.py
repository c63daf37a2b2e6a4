"""Finds outputs that would agree with anything."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.net import Blob, Layer
from caffe2torch.verify import flips
from caffe2torch.verify.difference import compare
from caffe2torch.verify.precision import TOLERANCE
from caffe2torch.verify.probes import Crash, Stop
from caffe2torch.verify.subject import Inputs, Subject, as_array

MOST_CERTAIN = 20  # boxes with a score of 1, among which NMS has nothing to go by


def dead_outputs(
    subject: Subject, inputs: Inputs, pictures: Sequence[Blob]
) -> dict[str, str]:
    """The reason, for each output that says nothing about the layers before it."""
    wiring, random = subject.wiring, np.random.RandomState(2)
    found, dead = _outputs(subject, inputs), {}
    responsive = []
    for blob, x in found.items():
        layers = wiring.leading_to(blob)
        if _is_statistic(layers[-1], blob) or not _sees_values(blob, layers, pictures):
            continue
        if reason := _lifeless(layers[-1], blob, x):
            dead[blob.name] = reason
        elif not flips.chooses(layers[-1], blob):
            responsive.append(blob)
    if responsive and not dead:
        other = dict(inputs)
        for name, _ in pictures:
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
    is_schedule = layer.type == "MarginInnerProduct" and blob in layer.tops[1:]
    return is_schedule or layer.type.endswith("Accuracy")


def _sees_values(blob: Blob, layers: list[Layer], pictures: Sequence[Blob]) -> bool:
    """Whether a blob is computed from a picture's values, not only from its size."""
    touched = set(pictures)
    for layer in layers:
        if touched.intersection(layer.bottoms) and "PriorBox" not in layer.type:
            touched.update(layer.tops)
    return blob in touched and blob not in pictures


def _lifeless(layer: Layer, blob: Blob, x: Array) -> str | None:
    scores = flips.scores_of(x) if flips.finds_boxes(layer) else None
    if not x.size or (scores is not None and (scores == -1).all()):
        return "holds no detection" if flips.finds_boxes(layer) else "is empty"
    if scores is not None and (scores >= 1 - TOLERANCE).sum() > MOST_CERTAIN:
        return "is saturated"
    if not np.isfinite(x).all():
        return "holds NaN or infinity"
    if x.size > max(x.shape[:1], default=1) and x.min() == x.max():
        return f"is {x.min():g} everywhere"
    sizes = np.abs(x)
    at_one = np.abs(sizes - 1) <= TOLERANCE
    if at_one.any() and (at_one | (sizes <= TOLERANCE)).all():
        return None if flips.chooses(layer, blob) else "is saturated"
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

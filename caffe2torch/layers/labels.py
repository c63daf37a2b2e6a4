"""Class numbers, as losses and metrics take them."""

import math

from caffe2torch.graph import Value
from caffe2torch.layers.context import LayerContext
from caffe2torch.reader.message import Message


def check_labels(layer: LayerContext, scores: Value, labels: Value, axis: int) -> int:
    """The class axis, once there is one label for each position on the others."""
    axis = layer.axis(axis, scores)
    if math.prod(scores.shape) != scores.shape[axis] * math.prod(labels.shape):
        raise layer.mismatch(scores, labels)
    return axis


def ignored_labels(fields: Message) -> tuple[int, ...]:
    """`ignore_label`, which only DeepLab's layers may repeat."""
    labels = fields.ignore_label if fields.has("ignore_label") else []
    return tuple(labels) if isinstance(labels, list) else (labels,)

"""Layers that keep their bottom's shape and have no weights."""

import numpy as np

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reference.forward import Context, computes


def probabilities(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    y: Array = powers / powers.sum(axis, keepdims=True)
    return y


@computes("ReLU")
def relu(layer: Context, x: Array) -> Array:
    slope = layer.fields.relu_param.negative_slope
    y: Array = np.maximum(x, 0) + slope * np.minimum(x, 0)
    return y


@computes("Softmax")
def softmax(layer: Context, x: Array) -> Array:
    return probabilities(x, layer.fields.softmax_param.axis)


@computes("Dropout")
def dropout(layer: Context, x: Array) -> Array:
    """The expected value, which is all that the test phase computes."""
    return x

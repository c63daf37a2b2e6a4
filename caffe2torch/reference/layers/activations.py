"""Functions of each value, Softmax and Dropout."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes


def probabilities(x: Array, axis: int) -> Array:
    powers = np.exp(x - x.max(axis, keepdims=True))
    y: Array = powers / powers.sum(axis, keepdims=True)
    return y


def leaky(x: Array, slope: float | Array) -> Array:
    y: Array = np.maximum(x, 0) + slope * np.minimum(x, 0)
    return y


@computes("ReLU")
def relu(layer: Context, x: Array) -> Array:
    return leaky(x, layer.fields.relu_param.negative_slope)


@computes("PReLU")
def prelu(layer: Context, x: Array) -> Array:
    return leaky(x, layer.blobs[0].reshape(-1, *[1] * (x.ndim - 2)))


@computes("ELU")
def elu(layer: Context, x: Array) -> Array:
    return np.where(x > 0, x, layer.fields.elu_param.alpha * np.expm1(x))


@computes("Sigmoid")
def sigmoid(layer: Context, x: Array) -> Array:
    y: Array = 1 / (1 + np.exp(-x))
    return y


@computes("TanH")
def tanh(layer: Context, x: Array) -> Array:
    y: Array = np.tanh(x)
    return y


@computes("BNLL")
def bnll(layer: Context, x: Array) -> Array:
    y: Array = np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
    return y


@computes("Swish")
def swish(layer: Context, x: Array) -> Array:
    y: Array = x * sigmoid(layer, layer.fields.swish_param.beta * x)
    return y


@computes("AbsVal")
def abs_val(layer: Context, x: Array) -> Array:
    return abs(x)


@computes("Clip")
def clip(layer: Context, x: Array) -> Array:
    p = layer.fields.clip_param
    y: Array = np.maximum(p.min, np.minimum(x, p.max))
    return y


@computes("Threshold")
def threshold(layer: Context, x: Array) -> Array:
    return np.where(x > np.float32(layer.fields.threshold_param.threshold), 1, 0)


@computes("Power")
def power(layer: Context, x: Array) -> Array:
    p = layer.fields.power_param
    y: Array = np.power(p.shift + p.scale * x, p.power)
    return y


@computes("Exp")
def exp(layer: Context, x: Array) -> Array:
    p = layer.fields.exp_param
    y: Array = np.power(np.e if p.base == -1 else p.base, p.shift + p.scale * x)
    return y


@computes("Log")
def log(layer: Context, x: Array) -> Array:
    p = layer.fields.log_param
    y: Array = np.log(p.shift + p.scale * x) / (1 if p.base == -1 else np.log(p.base))
    return y


@computes("Softmax")
def softmax(layer: Context, x: Array) -> Array:
    return probabilities(x, layer.fields.softmax_param.axis)


@computes("Dropout")
def dropout(layer: Context, x: Array) -> Array:
    """The expected value, which is all that the test phase computes."""
    p = layer.fields.dropout_param
    y: Array = x if p.scale_train else x * (1 - p.dropout_ratio)
    return y

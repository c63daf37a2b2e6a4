"""Layers that keep their bottom's shape and have no weights."""

from caffe2torch.code import call
from caffe2torch.graph import Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.registry import converts


@converts("ReLU")
def relu(layer: LayerContext, x: Value) -> Value:
    """`nn.ReLU` or `nn.LeakyReLU`."""
    slope = layer.fields.relu_param.negative_slope
    rectifier = module("nn.LeakyReLU", slope) if slope else module("nn.ReLU")
    return layer.module(rectifier, x, role="activation")


@converts("Softmax")
def softmax(layer: LayerContext, x: Value) -> Value:
    """`nn.Softmax`."""
    axis = layer.axis(layer.fields.softmax_param.axis, x)
    return layer.module(module("nn.Softmax", axis), x, role="probability")


@converts("Dropout")
def dropout(layer: LayerContext, x: Value) -> Value:
    """`nn.Dropout`."""
    ratio = layer.fields.dropout_param.dropout_ratio
    if not 0 <= ratio < 1:
        raise layer.error(f"needs a dropout_ratio from 0 to below 1, not {ratio}.")
    if layer.pinned_phase == "test":
        return x
    if layer.pinned_phase == "train":
        return layer.expression(call("F.dropout", x, ratio), x.shape, "dropout")
    return layer.module(module("nn.Dropout", ratio), x, role="dropout")

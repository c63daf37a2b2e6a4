"""Convolution and InnerProduct."""

import math

from caffe2torch.graph import Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.geometry import compact, per_axis
from caffe2torch.layers.registry import converts


@converts("Convolution")
def convolution(layer: LayerContext, x: Value) -> Value:
    """`nn.Conv1d`, `nn.Conv2d` or `nn.Conv3d`."""
    p = layer.fields.convolution_param
    layer.expect_rank(x, 3, 4, 5)
    batch, channels, *size = x.shape
    kernel = per_axis(layer, p, "kernel_size", len(size), None)
    stride = per_axis(layer, p, "stride", len(size), 1)
    pad = per_axis(layer, p, "pad", len(size), 0)
    dilation = per_axis(layer, p, "dilation", len(size), 1)
    if not p.group or channels % p.group or p.num_output % p.group:
        raise layer.error(
            f"cannot split {channels} input and {p.num_output} output channels into "
            f"{p.group} groups."
        )
    filters = (p.num_output, channels // p.group, *kernel)
    weights = {"weight": layer.weight(filters, p.weight_filler)}
    if p.bias_term:
        weights["bias"] = layer.weight([p.num_output], p.bias_filler)
    axes = zip(size, kernel, stride, pad, dilation, strict=True)
    size = [(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]
    conv = module(
        f"nn.Conv{len(size)}d",
        channels,
        p.num_output,
        *map(compact, (kernel, stride, pad, dilation)),
        groups=p.group,
        bias=p.bias_term,
    )
    shape = (batch, p.num_output, *size)
    return layer.module(conv, x, shape=shape, role="conv", weights=weights)


@converts("InnerProduct")
def inner_product(layer: LayerContext, x: Value) -> Value:
    """`nn.Linear`, after flattening from `axis` on."""
    p = layer.fields.inner_product_param
    axis = layer.axis(p.axis, x)
    batch, features = x.shape[:axis], math.prod(x.shape[axis:])
    if axis < len(x.shape) - 1:
        flatten, shape = module("nn.Flatten", axis), (*batch, features)
        x = layer.module(flatten, x, shape=shape, role="reshape", part="flatten")
    # Transposed weights keep Caffe's layout, so that two layers can share them.
    name = "TransposedLinear" if p.transpose else "nn.Linear"
    matrix = (features, p.num_output) if p.transpose else (p.num_output, features)
    weights = {"weight": layer.weight(matrix, p.weight_filler)}
    if p.bias_term:
        weights["bias"] = layer.weight([p.num_output], p.bias_filler)
    linear = module(name, features, p.num_output, bias=p.bias_term)
    shape = (*batch, p.num_output)
    return layer.module(linear, x, shape=shape, role="linear", weights=weights)

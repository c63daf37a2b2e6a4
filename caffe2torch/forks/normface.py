"""NormFace."""

import math

from caffe2torch.compiler.layers.affine import learned_tensor
from caffe2torch.compiler.layers.bottoms import four_axes, refuse_in_place
from caffe2torch.compiler.layers.linear import (
    flatten_from,
    inner_product,
    weight_and_bias,
)
from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.dialects.clues import bottoms, sets
from caffe2torch.plugin import (
    MOVES,
    PLAIN,
    LayerContext,
    Value,
    call,
    converts,
    method,
    module,
    topic,
)

topic("Normalize", "normface")
topic(
    "InnerProduct",
    "normface",
    proofs=[
        (sets("normalize", within="inner_product_param"), "normface"),
        (bottoms(2), "normface"),
    ],
)
topic(
    "Parameter",
    "normface",
    proofs=[(sets("blob_filler", within="parameter_param"), "normface")],
)


@converts("Normalize", meaning="normface")
def normface_normalize(layer: LayerContext, x: Value) -> list[Value]:
    """Unit length at each pixel, with no scale. A second top holds the divisor."""
    p = layer.fields.normalize_param
    order = {"L1": 1, "L2": 2}.get(p.normalize_type)
    if order is None:
        raise layer.error(f"needs normalize_type L1 or L2, not {p.normalize_type!r}.")
    if p.fix_gradient and layer.options.phase == "train":
        raise layer.error(
            "sets fix_gradient, whose backward pass is not the derivative. Remove it "
            "to train with the true gradient."
        )
    x = four_axes(layer, x)
    tops = [layer.module(module("UnitLength", order), x)]
    source = x if p.bp_norm else method(x, "detach")
    if len(layer.source.tops) > 1:
        length = call("pixel_lengths", source, order)
        shape = (x.shape[0], 1, *x.shape[2:])
        tops.append(layer.expression(length, shape, part="length"))
    return tops


@converts("InnerProduct", meaning="normface")
def normface_inner_product(
    layer: LayerContext, x: Value, weight: Value | None = None
) -> Value:
    """Its weight may have rows of unit length, or come from a second bottom."""
    p = layer.fields.inner_product_param
    if not (p.normalize or weight):
        return inner_product(layer, x)
    if p.transpose or (weight and p.bias_term):
        raise layer.error(
            "has a transpose with normalize, or a transpose or bias with two bottoms, "
            "which the fork gets wrong. Set that to false."
        )
    x = flatten_from(layer, x, p.axis)
    *batch, features = x.shape
    outputs = p.num_output
    if weight is not None:
        if weight.shape[1:] != (features,):
            raise layer.mismatch(x, weight)
        return layer.expression(call("F.linear", x, weight), (*batch, weight.shape[0]))
    weights = weight_and_bias(layer, p, (outputs, features), outputs)
    linear = module("UnitRowLinear", features, outputs, p.bias_term)
    macs = math.prod(x.shape) * outputs
    return layer.module(linear, x, shape=(*batch, outputs), weights=weights, macs=macs)


@converts("Parameter", meaning="normface")
def filled_parameter(layer: LayerContext) -> Value:
    """Its filler is called `blob_filler`."""
    p = layer.fields.parameter_param
    return learned_tensor(layer, p.get("blob_filler") or p.filler)


@converts("Flip", traits=MOVES)
def flip(layer: LayerContext, x: Value) -> Value:
    """`Tensor.flip`, by default of the width."""
    p = layer.fields.flip_param
    refuse_in_place(layer)
    layer.expect_rank(x, 4)
    axes = [2] * p.flip_height + [3] * p.flip_width
    return layer.expression(method(x, "flip", *axes) if axes else x, x.shape)


@converts("Local", traits=PLAIN)
def local(layer: LayerContext, x: Value) -> Value:
    """A convolution with other filters at each position, so of one input size."""
    p = layer.fields.local_param
    layer.expect_rank(x, 4)
    outputs, kernel, stride = (
        positive(layer, p, name) for name in ("num_output", "kernel_size", "stride")
    )
    size = tuple((n + 2 * p.pad - kernel) // stride + 1 for n in x.shape[2:])
    shape = layer.value(layer.source.name, (x.shape[0], outputs, *size)).shape
    taps, places = x.shape[1] * kernel**2, math.prod(size)
    filters = layer.weight((outputs, 1, taps, places), p.weight_filler)
    weights = {"weight": filters.reshaped(outputs, taps, *size)}
    if p.bias_term:
        bias = layer.weight((1, 1, outputs, places), p.bias_filler)
        weights["bias"] = bias.reshaped(outputs, *size)
    geometry = (size, kernel, stride, p.pad)
    connect = module("LocallyConnected", x.shape[1], outputs, *geometry, p.bias_term)
    macs = math.prod(shape) * taps
    return layer.module(
        connect, x, shape=shape, weights=weights, macs=macs, fixes_size=True
    )

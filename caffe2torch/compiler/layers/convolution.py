"""Convolutions of every kind, and Im2col."""

import math
from collections.abc import Sequence

from caffe2torch.compiler.ir.expressions import Attribute, Index, method
from caffe2torch.compiler.ir.graph import Role, Value, Weight, module
from caffe2torch.compiler.layers.geometry import Window, compact, is_given, per_axis
from caffe2torch.compiler.layers.linear import weight_and_bias
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.errors import dimensions
from caffe2torch.net.traits import PLAIN, Sliding, Traits

DILATION_NAMES = ("dilation", "hole", "filter_stride")  # stock, DeepLab v1, ParseNet


@converts("Convolution", traits=Traits(pixels=Sliding("convolution_param")))
def convolution(layer: LayerContext, x: Value, *others: Value) -> list[Value]:
    """`nn.Conv2d`, or its like for any number of axes."""
    p = layer.fields.convolution_param
    return filter_each(layer, [x, *others], p.num_output, p.group)


@converts(
    "Deconvolution", traits=Traits(pixels=Sliding("convolution_param", enlarges=True))
)
def deconvolution(layer: LayerContext, x: Value, *others: Value) -> list[Value]:
    """`nn.ConvTranspose2d`, or its like for any number of axes."""
    p = layer.fields.convolution_param
    return filter_each(layer, [x, *others], p.num_output, p.group, transposed=True)


@converts("Im2col", traits=PLAIN)
def im2col(layer: LayerContext, x: Value) -> Value:
    """Each window's values as channels, like `F.unfold` but keeping the map's axes."""
    axis, window = _window(layer, x)
    # It shares convolution_param, and Caffe skips the fields for filters.
    layer.fields.convolution_param.ignore("num_output", "group", "bias_term")
    maps = _pad_to_fit(layer, _merge_batch(layer, x, axis), window)
    channels = maps.shape[1] * math.prod(window.kernel)
    shape = (maps.shape[0], channels, *window.positions(maps.shape[2:]))
    columns = layer.module(module("Im2col", *window), maps, shape=shape)
    return _restore_batch(layer, columns, x, axis)


def _window(layer: LayerContext, x: Value) -> tuple[int, Window]:
    """The channel axis, and the window over the axes after it."""
    p = layer.fields.convolution_param
    axis = layer.axis(p.axis, x)
    axes = len(x.shape) - axis - 1
    names = [name for name in DILATION_NAMES if is_given(p, name)] or ["dilation"]
    if len(names) > 1:
        raise layer.error(f"sets {' and '.join(names)}, which are the same. Keep one.")
    return axis, Window(
        per_axis(layer, p, "kernel_size", axes, None),
        per_axis(layer, p, "stride", axes, 1),
        per_axis(layer, p, "pad", axes, 0),
        per_axis(layer, p, names[0], axes, 1),
    )


def filter_each(
    layer: LayerContext,
    bottoms: Sequence[Value],
    outputs: int,
    groups: int,
    transposed: bool = False,
) -> list[Value]:
    """One convolution for each bottom, all with the same filters."""
    axis, window = _window(layer, bottoms[0])
    inputs = bottoms[0].shape[axis]
    if not groups or inputs % groups or outputs % groups:
        raise layer.error(
            f"cannot split {inputs} input and {outputs} output channels into "
            f"{groups} groups."
        )
    rows, columns = (inputs, outputs) if transposed else (outputs, inputs)
    filters = (rows, columns // groups, *window.kernel)
    weights = weight_and_bias(layer, layer.fields.convolution_param, filters, outputs)
    tops = []
    for x in bottoms:
        if x.shape != bottoms[0].shape:
            raise layer.mismatch(bottoms[0], x)
        maps = _merge_batch(layer, x, axis)
        maps = convolve(layer, maps, window, outputs, groups, weights, transposed)
        tops.append(_restore_batch(layer, maps, x, axis))
    return tops


def convolve(
    layer: LayerContext,
    x: Value,
    window: Window,
    channels: int,
    groups: int,
    weights: dict[str, Weight],
    transposed: bool,
) -> Value:
    if not transposed:
        x = _pad_to_fit(layer, x, window)
    resizes = window.spread if transposed else window.positions
    size = resizes(x.shape[2:])
    kind = "nn.ConvTranspose" if transposed else "nn.Conv"
    stock = 1 <= len(size) <= 3
    kernel, stride, pad, dilation = map(compact, window) if stock else window
    conv = module(
        f"{kind}{len(size)}d" if stock else "ConvNd",
        x.shape[1],
        channels,
        kernel,
        stride,
        pad,
        dilation=dilation,
        groups=groups,
        bias="bias" in weights,
        **({} if stock else {"transposed": transposed}),
    )
    shape = (x.shape[0], channels, *size)
    role: Role = "conv" if stock else "layer"
    macs = math.prod(x.shape if transposed else shape) * weights["weight"].array[0].size
    return layer.module(
        conv, x, shape=shape, role=role, weights=weights, macs=macs, resizes=resizes
    )


def _pad_to_fit(layer: LayerContext, x: Value, window: Window) -> Value:
    """Caffe gives one output for a map that is too small by less than a stride."""
    size, least = x.shape[2:], window.least_size
    if all(count > 0 for count in window.positions(size)):
        return x
    if any(m - n >= s for n, m, s in zip(size, least, window.stride, strict=True)):
        raise layer.error(
            f"needs a map of {dimensions([max(m, 1) for m in least])} or more, but "
            f"{x.name!r} is {dimensions(x.shape)}. Check the input's size and this "
            "layer's kernel."
        )
    shape = (*x.shape[:2], *map(max, size, least))
    return layer.module(module("PadToFit", least), x, shape=shape, part="pad")


def _merge_batch(layer: LayerContext, x: Value, axis: int) -> Value:
    """The axes before `axis`, however many, as the one batch axis that torch takes."""
    if axis == 1:
        return x
    merged = method(x, "flatten", 0, axis - 1) if axis else Index(x, None)
    shape = (math.prod(x.shape[:axis]), *x.shape[axis:])
    return layer.expression(merged, shape, "reshape", "batch")


def _restore_batch(layer: LayerContext, y: Value, x: Value, axis: int) -> Value:
    if axis == 1:
        return y
    batch = Index(Attribute(x, "shape"), slice(axis))
    restored = method(y, "unflatten", 0, batch) if axis else Index(y, 0)
    return layer.expression(restored, (*x.shape[:axis], *y.shape[1:]), "reshape")

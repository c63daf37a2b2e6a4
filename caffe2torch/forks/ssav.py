"""SSAV's and PDB's convolutional LSTM."""

from collections.abc import Sequence
from typing import Any

from caffe2torch.compiler.layers.geometry import compact, per_axis
from caffe2torch.compiler.layers.recurrent import (
    RECURRENT,
    expect_shape,
    static_input,
    unroll,
)
from caffe2torch.plugin import LayerContext, Message, Value, Weight, converts, module

_PER_AXIS_FIELDS = [f"{a}_{b}" for a in ("kernel", "stride", "pad") for b in "hw"]


@converts("ConvLSTM", traits=RECURRENT)
def conv_lstm(
    layer: LayerContext, x: Value, cont: Value, *rest: Value
) -> Sequence[Value]:
    """SSAV's and PDB's convolutional LSTM, with peepholes."""
    layer.expect_rank(x, 5)
    debug, (first, second) = layer.fields.lstm_debug_param, _convolutions(layer)
    layer.fields.recurrent_param.ignore("num_output")
    width, size, static = second.num_output, x.shape[3:], static_input(layer, rest, 2)
    window, input_window = (_window(layer, p) for p in (second, first))
    cell = module("ConvLSTM", 0, width, *window, bias=second.bias_term)
    weights = {}
    if not debug.ignore_x:
        weights["input.weight"] = _filters(layer, first, x.shape[2])
        own_window = None if input_window == window else input_window
        cell = cell.given(in_channels=x.shape[2], input_window=own_window)
    if static:
        if debug.ignore_x:
            raise layer.error("cannot take a static input while it sets ignore_x.")
        layer.expect_rank(static, 5)
        expect_shape(layer, static, (1, x.shape[1], static.shape[2], *size))
        weights["static.weight"] = _filters(layer, first, static.shape[2])
        cell = cell.given(static_channels=static.shape[2])
    _skip_blobs(layer, 2, [1])
    weights["hidden.weight"] = _filters(layer, second, width)
    if second.bias_term:
        weights["hidden.bias"] = layer.weight([4 * width], second.bias_filler)
    axis, count = debug.axis_hadamard, debug.num_axes_hadamard
    if not debug.disable_hadamard:
        if axis + max(count, 1) > 5:
            raise layer.error(f"has no {count} axes from axis_hadamard {axis} on.")
        shape = (1, x.shape[1], width, *size)[axis : axis + count]
        weights.update(
            (f"peepholes.{i}", layer.weight(shape, fill=1)) for i in range(3)
        )
        cell = cell.given(peephole=shape, peephole_axis=axis)
    _skip_blobs(layer, 2, [1])
    return unroll(layer, cell, weights, (x, cont, *rest), (width, *size))


def _skip_blobs(layer: LayerContext, count: int, shape: Sequence[int]) -> None:
    """Pass over blobs that Caffe saves and never reads."""
    for _ in range(count):
        layer.weight(shape)


def _convolutions(layer: LayerContext) -> tuple[Message, Message]:
    """The fields of the input's convolution, and of the hidden state's."""
    blocks = layer.fields.lstm_conv_param
    kinds = [p.type for p in blocks]
    if kinds not in (["all"], ["input", "hidden"], ["hidden", "input"]):
        raise layer.error(
            'needs one lstm_conv_param without a type, or one of type "input" and one '
            'of type "hidden".'
        )
    if blocks[0].num_output != blocks[-1].num_output:
        raise layer.error("needs the same num_output in both lstm_conv_param.")
    first, second = blocks[0], blocks[-1]
    return (second, first) if kinds[0] == "hidden" else (first, second)


def _window(layer: LayerContext, p: Message) -> tuple[Any, ...]:
    for name in filter(p.has, _PER_AXIS_FIELDS):
        raise layer.error(
            f"sets {name}, which this layer never reads in Caffe. Give kernel_size, "
            "stride or pad twice instead."
        )
    p.ignore("axis", "bias_term")  # it is always 2, and the input's has no bias
    defaults = {"kernel_size": None, "stride": 1, "pad": 0, "dilation": 1}
    kernel, stride, pad, dilation = (
        per_axis(layer, p, name, 2, default) for name, default in defaults.items()
    )
    for k, s, n, d in zip(kernel, stride, pad, dilation, strict=True):
        if s != 1 or 2 * n != d * (k - 1):
            raise layer.error(
                "must keep its map's size. Use stride 1, and a pad of "
                "dilation * (kernel_size - 1) / 2."
            )
    return compact(kernel), compact(pad), compact(dilation), p.group


def _filters(layer: LayerContext, p: Message, channels: int) -> Weight:
    gates, kernel = 4 * p.num_output, per_axis(layer, p, "kernel_size", 2, None)
    if not p.group or channels % p.group or gates % p.group:
        raise layer.error(
            f"cannot split {channels} channels and {gates} gates in {p.group} groups."
        )
    return layer.weight([gates, channels // p.group, *kernel], p.weight_filler)

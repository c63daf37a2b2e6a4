"""Layers that step through time, or across a map."""

import math
from collections.abc import Sequence
from typing import Any

from caffe2torch.errors import dimensions
from caffe2torch.graph import Module, Shape, Value, Weight, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.geometry import compact, per_axis
from caffe2torch.layers.registry import converts
from caffe2torch.reader.message import Message

_PER_AXIS_FIELDS = [f"{a}_{b}" for a in ("kernel", "stride", "pad") for b in "hw"]


def _expect_shape(layer: LayerContext, x: Value, shape: Shape) -> None:
    if x.shape != shape:
        raise layer.error(
            f"needs {x.name!r} to be {dimensions(shape)}, but it is "
            f"{dimensions(x.shape)}. Time comes first, and then the batch."
        )


def _static_input(
    layer: LayerContext, rest: Sequence[Value], states: int
) -> Value | None:
    """The bottom between `cont` and the exposed state, if there is one."""
    exposed = states * layer.fields.recurrent_param.expose_hidden
    if len(rest) - exposed not in (0, 1):
        raise layer.error(
            f"takes {2 + exposed} bottoms, or one more with a static input, not "
            f"{2 + len(rest)}. The state is among them only with expose_hidden."
        )
    return rest[0] if len(rest) > exposed else None


def _unroll(
    layer: LayerContext,
    recurrence: Module,
    weights: dict[str, Weight],
    bottoms: Sequence[Value],
    features: Shape,
) -> tuple[Value, ...]:
    x, cont, *rest = bottoms
    layer.fields.recurrent_param.ignore("debug_info")
    _expect_shape(layer, cont, x.shape[:2])
    given = rest[1:] if "static.weight" in weights else rest
    for state in given:
        _expect_shape(layer, state, (1, x.shape[1], *features))
    shapes = [(*x.shape[:2], *features), *(state.shape for state in given)]
    return layer.node(bottoms, shapes, module=recurrence, weights=weights)


@converts("LSTM", "RNN")
def recurrent(
    layer: LayerContext, x: Value, cont: Value, *rest: Value
) -> Sequence[Value]:
    """Caffe's cells, with their static input and their carried or exposed state."""
    p, is_lstm = layer.fields.recurrent_param, layer.source.type == "LSTM"
    if len(x.shape) < 3:
        raise layer.error(
            f"takes time, batch and features, but {x.name!r} is {dimensions(x.shape)}."
        )
    width, features, static_features = p.num_output, math.prod(x.shape[2:]), 0
    gates = 4 * width if is_lstm else width
    weights = {
        "input.weight": layer.weight([gates, features], p.weight_filler),
        "input.bias": layer.weight([gates], p.bias_filler),
    }
    if static := _static_input(layer, rest, 2 if is_lstm else 1):
        if static.shape[:1] != x.shape[1:2]:
            raise layer.mismatch(x, static)
        static_features = math.prod(static.shape[1:])
        weights["static.weight"] = layer.weight(
            [gates, static_features], p.weight_filler
        )
    weights["hidden.weight"] = layer.weight([gates, width], p.weight_filler)
    if not is_lstm:
        weights["output.weight"] = layer.weight([width, width], p.weight_filler)
        weights["output.bias"] = layer.weight([width], p.bias_filler)
    cell = module(f"Caffe{layer.source.type}", features, width, static_features)
    return _unroll(layer, cell, weights, (x, cont, *rest), (width,))


@converts("ConvLSTM")
def conv_lstm(
    layer: LayerContext, x: Value, cont: Value, *rest: Value
) -> Sequence[Value]:
    """SSAV's and PDB's convolutional LSTM, with peepholes."""
    layer.expect_rank(x, 5)
    debug, (first, second) = layer.fields.lstm_debug_param, _convolutions(layer)
    layer.fields.recurrent_param.ignore("num_output")
    width, size, static = second.num_output, x.shape[3:], _static_input(layer, rest, 2)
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
        _expect_shape(layer, static, (1, x.shape[1], static.shape[2], *size))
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
    return _unroll(layer, cell, weights, (x, cont, *rest), (width, *size))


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


@converts("ReNetLSTM")
def renet_lstm(layer: LayerContext, x: Value) -> Value:
    """PiCANet's LSTM, both ways along each row or column."""
    p = layer.fields.renet_lstm_param
    layer.expect_rank(x, 4)
    batch, channels, height, width = x.shape
    hidden, patch = p.num_output, (p.patch_height, p.patch_width)
    if 0 in patch or height % patch[0] or width % patch[1]:
        raise layer.error(
            f"cannot cut a {height}x{width} map into {dimensions(patch)} patches. "
            "Check the input's size."
        )
    matrix, filler = (
        (hidden, channels * math.prod(patch) + hidden),
        p.general_weight_filler,
    )
    bias_fillers = {
        "i": p.input_gate_bias_filler,
        "g": p.general_bias_filler,
        "o": p.output_gate_bias_filler,
        "f": p.forget_gate_bias_filler,
    }
    weights = {}
    for sweep in ("ahead", "back"):
        for gate in "igof":
            weights[f"{sweep}.gates.{gate}.weight"] = layer.weight(matrix, filler)
        for gate in "iof":
            peephole = layer.weight([hidden, hidden], filler)  # saved even if unused
            if p.peephole:
                weights[f"{sweep}.peepholes.{gate}.weight"] = peephole
        for gate, bias_filler in bias_fillers.items():
            weights[f"{sweep}.gates.{gate}.bias"] = layer.weight([hidden], bias_filler)
    lstm = module(
        "ReNetLSTM", channels, hidden, p.direction == "Y_DIR", patch, p.peephole
    )
    shape = (batch, 2 * hidden, height // patch[0], width // patch[1])
    return layer.module(lstm, x, shape=shape, weights=weights)

"""PiCANet."""

import math

from caffe2torch.compiler.layers.geometry import Window
from caffe2torch.plugin import (
    PLAIN,
    LayerContext,
    Traits,
    Value,
    converts,
    dimensions,
    module,
    topic,
)

topic("norm_param", "picanet")


@converts("AttPooling", traits=Traits(bottoms={1: "fractions"}))
def attention_pooling(layer: LayerContext, x: Value, attention: Value) -> Value:
    """PiCANet's weighted sum over a window around each pixel, or over the whole map."""
    p = layer.fields.att_pooling_param
    layer.expect_rank(x, 4)
    layer.expect_rank(attention, 4)
    is_global = p.att_mode == "GLOBAL"
    kernel = p.get("kernel_size", x.shape[3] if is_global else 0)
    if 0 in (kernel, p.stride, p.dilation):
        raise layer.error("needs kernel_size, stride and dilation to be 1 or more.")
    window = Window(*((n, n) for n in (kernel, p.stride, p.pad, p.dilation)))
    grid = window.positions(x.shape[2:])
    if is_global and (grid != (1, 1) or p.stride != 1):
        raise layer.error(
            f"attends globally, so it needs a stride of 1 and a map of "
            f"{dimensions(window.least_size)}, but {x.name!r} is {dimensions(x.shape)}."
        )
    needed = (x.shape[0], kernel**2, *(attention.shape[2:] if is_global else grid))
    if attention.shape != needed:
        raise layer.error(
            f"needs {attention.name!r} to be {dimensions(needed)}, but it is "
            f"{dimensions(attention.shape)}. Check kernel_size, pad and dilation."
        )
    if is_global:
        pool = module("GlobalAttentionPool", p.pad, p.dilation)
    else:
        pool = module("LocalAttentionPool", kernel, p.stride, p.pad, p.dilation)
    return layer.module(pool, x, attention, shape=(*x.shape[:2], *needed[2:]))


@converts("ReNetLSTM", traits=PLAIN)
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

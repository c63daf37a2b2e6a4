"""FlowNet 2, on which the other forks for flow and stereo are built."""

import math

import numpy as np

from caffe2torch.compiler.layers.arithmetic import linear
from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.layers.joins import eltwise
from caffe2torch.compiler.layers.numbers import positive, shortest
from caffe2torch.compiler.lowering.registry import fills
from caffe2torch.dialects.clues import bottoms
from caffe2torch.formats.arrays import Array
from caffe2torch.plugin import (
    ALIGNED,
    PLAIN,
    LayerContext,
    Message,
    Shape,
    Traits,
    Value,
    call,
    converts,
    dimensions,
    layer_type,
    method,
    module,
    topic,
)

topic("Eltwise", "flownet2", proofs=[(bottoms(1), "flownet2")])
layer_type(
    "FLOWriter", "FloatWriter", "ImageWriter", "PFMWriter", traits=Traits(sink="writes")
)
layer_type(
    "FlowAugmentation",
    "GenerateAugmentationParameters",
    refusal="it distorts training pairs at random. Convert the deploy prototxt",
)


@converts("Correlation", traits=PLAIN)
def correlation(layer: LayerContext, a: Value, b: Value) -> Value:
    """FlowNet's cost volume: one channel for each shift of the second map."""
    layer.fields.correlation_param.ignore("single_direction")
    return _cost_volume(layer, a, b, "Correlation")


@converts("Correlation1D", traits=PLAIN)
def correlation_1d(layer: LayerContext, a: Value, b: Value) -> Value:
    """DispNet's cost volume, with shifts along the rows only."""
    p = layer.fields.correlation_param
    if p.single_direction not in (-1, 0, 1):
        raise layer.error("needs single_direction to be -1, 0 or 1.")
    step = positive(layer, p, "stride_2")
    if p.single_direction < 0 and p.pad < step - p.max_displacement % step:
        raise layer.error(
            "shifts past its padding, where the fork reads the row before. Raise pad."
        )
    return _cost_volume(layer, a, b, "Correlation1D", direction=p.single_direction)


def _cost_volume(
    layer: LayerContext, a: Value, b: Value, name: str, **along_rows: int
) -> Value:
    p = layer.fields.correlation_param
    refuse_in_place(layer)
    layer.expect_rank(a, 4)
    if a.shape != b.shape:
        raise layer.mismatch(a, b)
    if p.kernel_size % 2 == 0 or not p.has("max_displacement"):
        raise layer.error("needs an odd kernel_size, and a max_displacement.")
    stride, step = positive(layer, p, "stride_1"), positive(layer, p, "stride_2")
    reach, margin = p.max_displacement // step, 2 * (p.pad - p.max_displacement)
    shifts = reach + 1 if along_rows.get("direction") else 2 * reach + 1
    channels, margins = (
        (shifts, (0, margin)) if along_rows else (shifts**2, [margin] * 2)
    )
    size = [
        (n + extra - p.kernel_size) // stride + 1
        for n, extra in zip(a.shape[2:], margins, strict=True)
    ]
    subtract = p.correlation_type == "SUBTRACT"
    geometry = (p.max_displacement, p.pad, p.kernel_size, stride, step)
    compare = module(name, *geometry, subtract, **along_rows)
    shape = (a.shape[0], channels, *size)
    return layer.module(compare, a, b, shape=shape, macs=math.prod(shape) * a.shape[1])


@converts("FlowWarp", traits=ALIGNED)
def flow_warp(layer: LayerContext, x: Value, flow: Value) -> Value:
    """Samples a map where a flow points. Its last row and column reach to its edge."""
    check_field(layer, x, flow)
    gives_nan = layer.fields.flow_warp_param.fill_value == "NOT_A_NUMBER"
    return layer.module(module("FlowWarp", nan_outside=gives_nan), x, flow)


def check_field(
    layer: LayerContext, x: Value, field: Value, size: Shape | None = None
) -> None:
    """`field` must hold an x and a y for each pixel of `size`, by default of `x`."""
    layer.expect_rank(x, 4)
    if field.shape != (needed := (x.shape[0], 2, *(size or x.shape[2:]))):
        raise layer.error(
            f"needs {field.name!r} to be {dimensions(needed)}, but it is "
            f"{dimensions(field.shape)}. Check the input's size and the layers before."
        )
    refuse_in_place(layer)


@converts("ChannelNorm", traits=ALIGNED)
def channel_norm(layer: LayerContext, x: Value) -> Value:
    """Each pixel's length over the channels."""
    refuse_in_place(layer)
    layer.expect_rank(x, 4)
    return layer.module(module("ChannelNorm"), x, shape=(x.shape[0], 1, *x.shape[2:]))


@converts("NegReLU", traits=ALIGNED)
def neg_relu(layer: LayerContext, x: Value) -> Value:
    """Keeps what is negative."""
    slope = shortest(layer.fields.relu_param.negative_slope)
    mirrored = call("F.leaky_relu", linear(x, -1), slope)
    return layer.expression(
        linear(mirrored, -1) if slope else method(x, "clamp", max=0), x.shape
    )


@converts("Eltwise", meaning="flownet2")
def eltwise_of_one(layer: LayerContext, x: Value, *others: Value) -> Value:
    """A sum may have a single term."""
    p = layer.fields.eltwise_param
    if others:
        return eltwise(layer, x, *others)
    refuse_in_place(layer)
    if p.operation != "SUM" or len(p.coeff) > 1:
        raise layer.error("has one bottom, which allows only a SUM with one coeff.")
    return layer.expression(linear(x, p.get("coeff", 1)), x.shape)


@fills("diagonal")
def diagonal(filler: Message, shape: Shape) -> Array:
    """Filters that average each channel alone, and scale it by its `diag_val`."""
    values = np.zeros((*shape, 1, 1)[:2] + shape[2:], np.float32)
    scales = [*filler.diag_val, *[1.0] * len(values)]
    for at in range(min(values.shape[:2])):
        values[at, at] = scales[at] / math.prod(shape[2:])
    return values.reshape(shape)

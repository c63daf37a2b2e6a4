"""FlowNet 2, on which the other forks for flow and stereo are built."""

import math

from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.plugin import (
    PLAIN,
    LayerContext,
    Value,
    converts,
    module,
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

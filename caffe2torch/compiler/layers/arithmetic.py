"""Power, Exp and Log, each applied to `scale * x + shift`."""

import math

import numpy as np

from caffe2torch.compiler.ir.expressions import Expr, call, operator
from caffe2torch.compiler.ir.graph import Value
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.net.traits import ALIGNED

NATURAL = -1  # the base that stands for e


def linear(x: Expr, scale: float, shift: float = 0) -> Expr:
    """`scale * x + shift`, without the terms that do nothing."""
    if scale != 1:
        x = operator("*", scale, x)
    return operator("-" if shift < 0 else "+", x, abs(shift)) if shift else x


@converts("Power", traits=ALIGNED)
def power(layer: LayerContext, x: Value) -> Value:
    """`torch.pow`, or plain arithmetic."""
    p = layer.fields.power_param
    exponent, scale, shift = p.power, p.scale, p.shift
    if scale == 0 or exponent == 0:
        # A constant. Through `pow`, its gradient could be zero times infinity.
        with np.errstate(all="ignore"):
            exponent, scale, shift = 1, 0, float(np.power(float(shift), exponent))
    y = linear(x, scale, shift)
    if exponent != 1:
        y = call("torch.pow", y, exponent)
    return layer.expression(y, x.shape)


@converts("Exp", traits=ALIGNED)
def exp(layer: LayerContext, x: Value) -> Value:
    """`torch.exp`, or `torch.pow` of another base."""
    p = layer.fields.exp_param
    base, y = checked_base(layer, p.base), linear(x, p.scale, p.shift)
    y = call("torch.exp", y) if base == NATURAL else call("torch.pow", base, y)
    return layer.expression(y, x.shape)


@converts("Log", traits=ALIGNED)
def log(layer: LayerContext, x: Value) -> Value:
    """`torch.log`."""
    p = layer.fields.log_param
    base = checked_base(layer, p.base)
    if base == 1:
        raise layer.error("has a base of 1, which has no logarithms. Choose another.")
    named = {NATURAL: "torch.log", 2.0: "torch.log2", 10.0: "torch.log10"}
    y: Expr = call(named.get(base, "torch.log"), linear(x, p.scale, p.shift))
    if base not in named:
        y = operator("/", y, call("math.log", base))
    return layer.expression(y, x.shape)


def checked_base(layer: LayerContext, base: float) -> float:
    if base != NATURAL and not 0 < base < math.inf:
        raise layer.error(f"needs a base above 0, or -1 for e, not {base}.")
    return base

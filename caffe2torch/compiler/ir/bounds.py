"""The least and the most that a node can give, from those of its inputs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from itertools import product
from operator import add, mul, sub

import numpy as np

from caffe2torch.compiler.ir.expressions import Expr, Input, Operator
from caffe2torch.compiler.ir.graph import Node, Value

Bounds = tuple[float, float]

_ARITHMETIC = {"+": add, "-": sub, "*": mul}


def bounds_of(node: Node, known: Mapping[Value, Bounds]) -> Bounds | None:
    inputs = [known[value] for value in node.carried or node.inputs if value in known]
    if not inputs or len(inputs) < len(node.carried or node.inputs):
        return None
    if node.carried:
        return min(low for low, _ in inputs), max(high for _, high in inputs)
    if node.affine:
        ends = np.outer(inputs[0], node.affine.factor) + np.ravel(node.affine.shift)
        return float(ends.min()), float(ends.max())
    if node.is_module("nn.Conv2d", "nn.ConvTranspose2d"):
        return _filtered(node, inputs[0])
    return None if node.module else _computed(node.expression, inputs)


def _filtered(node: Node, bounds: Bounds) -> Bounds | None:
    """For upsampling, and for a convolution that only averages."""
    filters, bias = node.weights["weight"].array, node.weights.get("bias")
    if node.is_module("nn.Conv2d"):
        if (filters < 0).any():
            return None
        parts = [filters.reshape(len(filters), -1)]
    else:  # an output pixel meets only every stride-th tap
        groups, given = node.arguments["groups"], node.arguments
        down, across = np.broadcast_to(given["stride"], 2)
        if np.max(given["dilation"]) > 1:
            down = across = 1
        filters = filters.reshape(groups, -1, *filters.shape[1:]).swapaxes(1, 2)
        parts = [
            filters[..., y::down, x::across].reshape(node.outputs[0].shape[1], -1)
            for y, x in product(range(down), range(across))
        ]
    low, high = min(bounds[0], 0), max(bounds[1], 0)  # padding is 0
    shift = bias.array if bias else 0
    least = min((np.minimum(w * low, w * high).sum(1) + shift).min() for w in parts)
    most = max((np.maximum(w * low, w * high).sum(1) + shift).max() for w in parts)
    return float(least), float(most)


def _computed(expr: Expr, inputs: Sequence[Bounds]) -> Bounds | None:
    if isinstance(expr, Input):
        return inputs[expr.index]
    if isinstance(expr, int | float):
        return expr, expr
    if not (isinstance(expr, Operator) and expr.symbol in _ARITHMETIC):
        return None
    operands = [x for one in expr.operands if (x := _computed(one, inputs))]
    if len(operands) < len(expr.operands):
        return None
    return reduce(partial(_combined, _ARITHMETIC[expr.symbol]), operands)


def _combined(join: Callable[[float, float], float], a: Bounds, b: Bounds) -> Bounds:
    ends = [join(*pair) for pair in product(a, b)]
    return min(ends), max(ends)

"""Layers that pick from their bottom's values, or sum them up."""

import math

from caffe2torch.compiler.ir.expressions import Expr, Index, call, method
from caffe2torch.compiler.ir.graph import Role, Value, module
from caffe2torch.compiler.layers.arithmetic import linear
from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.errors import dimensions
from caffe2torch.formats.message import Message
from caffe2torch.net.traits import MOVES, PLAIN, Traits


@converts("Reduction", traits=PLAIN)
def reduction(layer: LayerContext, x: Value) -> Value:
    """A sum or mean over every axis from `axis` on."""
    p = layer.fields.reduction_param
    refuse_in_place(layer)
    axis = layer.axis(p.axis, x)
    each = {"ASUM": "abs", "SUMSQ": "square"}.get(p.operation)
    terms = method(x, each) if each else x
    axes = tuple(range(axis, len(x.shape)))
    over: dict[str, Expr] = {"dim": axes if len(axes) > 1 else axis} if axis else {}
    total = call("torch.mean" if p.operation == "MEAN" else "torch.sum", terms, **over)
    return layer.expression(linear(total, p.coeff), x.shape[:axis])


def _arg_max_traits(fields: Message) -> Traits:
    p = fields.argmax_param
    if p.has("axis") and p.out_max_val:
        return MOVES
    return Traits(discrete=True, tops={0: "classes"})


@converts("ArgMax", traits=_arg_max_traits)
def arg_max(layer: LayerContext, x: Value) -> Value:
    """Indices of the largest values, as floats. Ties go to the highest index."""
    p = layer.fields.argmax_param
    refuse_in_place(layer)
    axis = layer.axis(p.get("axis", 0), x)
    if p.has("axis"):
        choices = x.shape[axis]
        shape = (*x.shape[:axis], p.top_k, *x.shape[axis + 1 :])
        largest = module("ArgMax", axis, p.top_k, p.out_max_val)
    else:
        choices = math.prod(x.shape[1:])
        shape = (x.shape[0], 1 + p.out_max_val, p.top_k) + (1,) * (len(x.shape) - 3)
        largest = module("FlatArgMax", p.top_k, p.out_max_val)
    if not 1 <= p.top_k <= choices:
        raise layer.error(f"needs a top_k from 1 to {choices}, not {p.top_k}.")
    names_classes = p.has("axis") and (axis, p.top_k, p.out_max_val) == (1, 1, False)
    role: Role = "argmax" if names_classes else "layer"
    return layer.module(largest, x, shape=shape, role=role)


@converts(
    "Filter",
    traits=Traits(discrete=True, joins=True, keeps="values", bottoms={-1: "flags"}),
)
def filter_(
    layer: LayerContext, first: Value, second: Value, *rest: Value
) -> list[Value]:
    """The samples at which the last bottom is not zero."""
    bottoms = [first, second, *rest]
    selector = bottoms.pop()
    refuse_in_place(layer)
    if not selector.shape or math.prod(selector.shape[1:]) != 1:
        raise layer.error(
            f"needs one number a sample in its last bottom, but {selector.name!r} is "
            f"{dimensions(selector.shape)}."
        )
    flags = method(selector, "flatten") if len(selector.shape) > 1 else selector
    kept = []
    for x in bottoms:
        if x.shape[:1] != selector.shape[:1]:
            raise layer.mismatch(x, selector)
        chosen, part = Index(x, method(flags, "bool")), x.name if rest else ""
        kept.append(layer.expression(chosen, x.shape, part=part))
    return kept


@converts("BatchReindex", traits=Traits(keeps="values", bottoms={1: "samples"}))
def batch_reindex(layer: LayerContext, x: Value, indices: Value) -> Value:
    """`torch.index_select` over the samples."""
    refuse_in_place(layer)
    layer.expect_rank(indices, 1)
    chosen = call("torch.index_select", x, layer.axis(0, x), method(indices, "long"))
    return layer.expression(chosen, indices.shape + x.shape[1:])

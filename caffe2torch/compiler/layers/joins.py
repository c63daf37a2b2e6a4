"""Layers that join several bottoms into one top."""

from collections.abc import Sequence

from caffe2torch.compiler.ir.expressions import Expr, call, operator
from caffe2torch.compiler.ir.graph import Role, Value, module
from caffe2torch.compiler.layers.arithmetic import linear
from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.formats.message import Message
from caffe2torch.net.traits import Traits

_MAX_TERMS = 100  # Python's compiler recurses once for each operator of an expression


def _eltwise_traits(fields: Message) -> Traits:
    picks = fields.eltwise_param.operation == "MAX"
    return Traits(joins=True, keeps="values" if picks else None, pixels="aligned")


@converts("Eltwise", traits=_eltwise_traits)
def eltwise(layer: LayerContext, first: Value, second: Value, *others: Value) -> Value:
    """A weighted sum, a product or a maximum."""
    p = layer.fields.eltwise_param
    p.ignore("stable_prod_grad")
    terms = (first, second, *others)
    for term in terms:
        if term.shape != first.shape:
            raise layer.mismatch(first, term)
    if p.coeff and (len(p.coeff) != len(terms) or p.operation == "PROD"):
        raise layer.error("takes one coeff for each bottom, and only for a SUM.")
    if p.operation == "PROD":
        return _chain(layer, "*", terms, first.shape, "product")
    if layer.fields.top == layer.fields.bottom[:1]:
        raise layer.error(
            "works in place, where Caffe clears the first bottom and loses that term. "
            "Give the top a name of its own."
        )
    if p.operation == "MAX":
        return layer.module(module("Maximum"), *terms, role="product")
    coefficients = p.coeff or [1] * len(terms)
    symbol = "+"
    if len(terms) == 2 and coefficients[1] < 0:
        symbol, coefficients = "-", [coefficients[0], -coefficients[1]]
    weighted = list(map(linear, terms, coefficients))
    return _chain(layer, symbol, weighted, first.shape, "add")


def _chain(
    layer: LayerContext,
    symbol: str,
    terms: Sequence[Expr],
    shape: Sequence[int],
    role: Role,
) -> Value:
    """`a + b + c`, in several statements where it is too long for one."""
    total: Value = terms[0]
    for at in range(1, len(terms), _MAX_TERMS):
        joined = operator(symbol, total, *terms[at : at + _MAX_TERMS])
        part = "partial" if at + _MAX_TERMS < len(terms) else ""
        total = layer.expression(joined, shape, role, part)
    return total


@converts(
    "Concat", traits=Traits(view=True, joins=True, keeps="values", pixels="aligned")
)
def concat(layer: LayerContext, first: Value, *others: Value) -> Value:
    """`torch.cat`."""
    p = layer.fields.concat_param
    if p.has("axis") and p.has("concat_dim"):
        raise layer.error("sets both axis and concat_dim. Keep one.")
    axis = layer.axis(p.get("concat_dim", p.axis), first)
    if not others:
        return first
    refuse_in_place(layer)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for other in others:
        length = other.shape[axis : axis + 1]
        if not length or other.shape != (*before, *length, *after):
            raise layer.mismatch(first, other)
    parts = [first, *others]
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    return layer.expression(call("torch.cat", parts, dim=axis), shape, "concat")

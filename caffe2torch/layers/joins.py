"""Layers that join several bottoms into one top."""

from caffe2torch.code import Attribute, Expr, call, method, operator
from caffe2torch.graph import Value
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.registry import converts


@converts("Eltwise")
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
    if p.operation == "SUM" and layer.fields.top == layer.fields.bottom[:1]:
        raise layer.error(
            "sums in place, where Caffe zeroes the first bottom and loses that term. "
            "Give the top a name of its own."
        )
    if p.operation == "PROD":
        return layer.expression(operator("*", *terms), first.shape, "product")
    if p.operation == "MAX":
        # Unlike torch.maximum, this gives a tie's whole gradient to one term.
        stacked = call("torch.stack", list(terms))
        largest = Attribute(method(stacked, "max", dim=0), "values")
        return layer.expression(largest, first.shape, "product")
    total = _weighted_sum(terms, p.coeff or [1] * len(terms))
    return layer.expression(total, first.shape, "add")


def _weighted_sum(terms: tuple[Value, ...], coefficients: list[float]) -> Expr:
    def scaled(coefficient: float, term: Value) -> Expr:
        return term if coefficient == 1 else operator("*", coefficient, term)

    if len(terms) == 2 and coefficients[1] < 0:
        minus = scaled(-coefficients[1], terms[1])
        return operator("-", scaled(coefficients[0], terms[0]), minus)
    return operator("+", *map(scaled, coefficients, terms))


@converts("Concat")
def concat(layer: LayerContext, first: Value, *others: Value) -> Value:
    """`torch.cat`."""
    p = layer.fields.concat_param
    if p.has("axis") and p.has("concat_dim"):
        raise layer.error("sets both axis and concat_dim. Keep one.")
    axis = layer.axis(p.get("concat_dim", p.axis), first)
    if not others:
        return first
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for other in others:
        length = other.shape[axis : axis + 1]
        if not length or other.shape != (*before, *length, *after):
            raise layer.mismatch(first, other)
    parts = [first, *others]
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    return layer.expression(call("torch.cat", parts, dim=axis), shape, "concat")

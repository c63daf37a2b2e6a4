"""What several families ask of a layer's bottoms."""

import math

from caffe2torch.compiler.ir.expressions import Expr, Index
from caffe2torch.compiler.ir.graph import Value
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.formats.message import Message


def refuse_in_place(layer: LayerContext) -> None:
    """For layers at which Caffe stops, or overwrites what it has yet to read."""
    for bottom, top in zip(layer.source.bottoms, layer.source.tops, strict=False):
        if bottom.name == top.name:
            raise layer.error(
                f"writes over its bottom {top.name!r}, which this type cannot do in "
                "Caffe. Give the top a name of its own."
            )


def with_trailing_axes(x: Value, count: int) -> Expr:
    return Index(x, (..., *[None] * count)) if count else x


def four_axes(layer: LayerContext, x: Value) -> Value:
    """`x` as older layers see it: N x C becomes N x C x 1 x 1."""
    layer.expect_rank(x, 1, 2, 3, 4)
    missing = 4 - len(x.shape)
    shape = x.shape + (1,) * missing
    return layer.expression(with_trailing_axes(x, missing), shape, "reshape", "4d")


def check_labels(layer: LayerContext, scores: Value, labels: Value, axis: int) -> int:
    """The class axis, once there is one label for each position on the others."""
    axis = layer.axis(axis, scores)
    if math.prod(scores.shape) != scores.shape[axis] * math.prod(labels.shape):
        raise layer.mismatch(scores, labels)
    return axis


def ignored_labels(fields: Message) -> tuple[int, ...]:
    """`ignore_label`, which only DeepLab's layers may repeat."""
    labels = fields.ignore_label if fields.has("ignore_label") else []
    return tuple(labels) if isinstance(labels, list) else (labels,)

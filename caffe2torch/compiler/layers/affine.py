"""Scale, Bias and Parameter: learned blobs, and operands that line up at an axis."""

import numpy as np

from caffe2torch.compiler.ir.expressions import Expr, operator
from caffe2torch.compiler.ir.graph import Affine, Module, Value, Weight, module
from caffe2torch.compiler.layers.bottoms import with_trailing_axes
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.errors import dimensions
from caffe2torch.formats.arrays import Shape
from caffe2torch.formats.message import Message
from caffe2torch.net.traits import AFFINE, PLAIN


@converts("Scale", traits=AFFINE)
def scale(layer: LayerContext, x: Value, factor: Value | None = None) -> Value:
    """A product with a blob or second bottom aligned at `axis`, perhaps with a bias."""
    p = layer.fields.scale_param
    axis, shape = _operand(layer, p, x, factor)
    if factor is None:
        weights = {"weight": layer.weight(shape, p.get("filler"), fill=1)}
        if p.bias_term:
            weights["bias"] = layer.weight(shape, p.bias_filler)
        scaling = module("Scale", shape_argument(shape), axis, p.bias_term)
        return scale_top(layer, scaling, x, weights)
    product = operator("*", x, _aligned(factor, x, axis))
    x = layer.expression(product, x.shape, "scale", "product" if p.bias_term else "")
    return _add_blob(layer, x, axis, shape, p.bias_filler) if p.bias_term else x


@converts("Bias", traits=AFFINE)
def bias(layer: LayerContext, x: Value, term: Value | None = None) -> Value:
    """A sum with a blob or second bottom aligned at `axis`."""
    p = layer.fields.bias_param
    axis, shape = _operand(layer, p, x, term)
    if term is None:
        return _add_blob(layer, x, axis, shape, p.filler)
    total = operator("+", x, _aligned(term, x, axis))
    return layer.expression(total, x.shape, "add" if shape == x.shape else "scale")


@converts("Parameter", traits=PLAIN)
def parameter(layer: LayerContext) -> Value:
    """An `nn.Parameter`."""
    return learned_tensor(layer, layer.fields.parameter_param.filler)


def learned_tensor(layer: LayerContext, filler: Message) -> Value:
    p = layer.fields.parameter_param
    shape = layer.value(layer.source.name, p.shape.dim).shape
    weights = {"weight": layer.weight(shape, filler)}
    blob = module("LearnedTensor", shape)
    return layer.module(blob, shape=shape, weights=weights)


def scale_top(
    layer: LayerContext, made: Module, x: Value, weights: dict[str, Weight]
) -> Value:
    """Add a Scale or Bias module, which a pass may fold if it goes by channel."""
    affine, (channels, axis, *_) = None, made.arguments.values()
    if axis == 1 and (channels,) == x.shape[1:2]:
        given = {name: weight.array.astype(float) for name, weight in weights.items()}
        ones = np.ones(channels)
        affine = Affine(ones * given.get("weight", 1), ones * given.get("bias", 0))
    return layer.module(made, x, role="scale", weights=weights, affine=affine)


def shape_argument(shape: Shape) -> int | Shape:
    return shape[0] if len(shape) == 1 else shape


def _operand(
    layer: LayerContext, p: Message, x: Value, given: Value | None
) -> tuple[int, Shape]:
    """The axis at which the second operand lines up, and its shape."""
    axis, count = p.axis, p.num_axes
    if given:
        count = len(given.shape)
    axis = layer.axis(axis, x) if count else 0
    shape = x.shape[axis:] if count == -1 else x.shape[axis : axis + count]
    if given and given.shape != shape:
        raise layer.mismatch(x, given)
    if count not in (-1, len(shape)):
        raise layer.error(
            f"spans {count} axes from axis {axis}, but {x.name!r} is "
            f"{dimensions(x.shape)}."
        )
    return axis, shape


def _aligned(operand: Value, x: Value, axis: int) -> Expr:
    trailing = len(x.shape) - axis - len(operand.shape)
    return with_trailing_axes(operand, trailing if operand.shape else 0)


def _add_blob(
    layer: LayerContext, x: Value, axis: int, shape: Shape, filler: Message
) -> Value:
    weights = {"bias": layer.weight(shape, filler)}
    adding = module("Bias", shape_argument(shape), axis)
    return scale_top(layer, adding, x, weights)

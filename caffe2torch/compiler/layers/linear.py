"""Products with one learned matrix."""

import math

from caffe2torch.compiler.ir.graph import Value, Weight, module
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.formats.arrays import Shape
from caffe2torch.formats.message import Message
from caffe2torch.net.traits import PLAIN, Traits


@converts("InnerProduct", traits=PLAIN)
def inner_product(layer: LayerContext, x: Value) -> Value:
    """`nn.Linear`, after flattening from `axis` on."""
    p = layer.fields.inner_product_param
    x = flatten_from(layer, x, p.axis)
    *batch, features = x.shape
    # Transposed weights keep Caffe's layout, so that two layers can share them.
    name = "TransposedLinear" if p.transpose else "nn.Linear"
    matrix = (features, p.num_output) if p.transpose else (p.num_output, features)
    weights = weight_and_bias(layer, p, matrix, p.num_output)
    linear = module(name, features, p.num_output, bias=p.bias_term)
    shape = (*batch, p.num_output)
    macs = math.prod(shape) * features
    return layer.module(
        linear, x, shape=shape, role="linear", weights=weights, macs=macs
    )


@converts("Embed", traits=Traits(bottoms={0: "rows"}))
def embed(layer: LayerContext, indices: Value) -> Value:
    """A table's rows, by indices that may be floats, plus a bias."""
    p = layer.fields.embed_param
    weights = weight_and_bias(layer, p, (p.input_dim, p.num_output), p.num_output)
    table = module("Embed", p.input_dim, p.num_output, bias=p.bias_term)
    shape = (*indices.shape, p.num_output)
    return layer.module(table, indices, shape=shape, weights=weights)


def weight_and_bias(
    layer: LayerContext, p: Message, shape: Shape, outputs: int
) -> dict[str, Weight]:
    weights = {"weight": layer.weight(shape, p.weight_filler)}
    if p.bias_term:
        weights["bias"] = layer.weight([outputs], p.bias_filler)
    return weights


def flatten_from(layer: LayerContext, x: Value, axis: int) -> Value:
    axis = layer.axis(axis, x)
    if axis == len(x.shape) - 1:
        return x
    flatten = module("nn.Flatten", axis)
    shape = (*x.shape[:axis], math.prod(x.shape[axis:]))
    return layer.module(flatten, x, shape=shape, role="reshape", part="flatten")

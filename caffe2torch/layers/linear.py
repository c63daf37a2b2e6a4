"""Products with one learned matrix."""

import math

from caffe2torch.errors import dimensions
from caffe2torch.graph import Shape, Value, Weight, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.registry import converts
from caffe2torch.reader.message import Message

MARGINS = {"SINGLE": 1, "DOUBLE": 2, "TRIPLE": 3, "QUADRUPLE": 4}


@converts("InnerProduct")
def inner_product(layer: LayerContext, x: Value) -> Value:
    """`nn.Linear`, after flattening from `axis` on."""
    p = layer.fields.inner_product_param
    x = _flatten(layer, x, p.axis)
    *batch, features = x.shape
    # Transposed weights keep Caffe's layout, so that two layers can share them.
    name = "TransposedLinear" if p.transpose else "nn.Linear"
    matrix = (features, p.num_output) if p.transpose else (p.num_output, features)
    weights = weight_and_bias(layer, p, matrix, p.num_output)
    linear = module(name, features, p.num_output, bias=p.bias_term)
    shape = (*batch, p.num_output)
    return layer.module(linear, x, shape=shape, role="linear", weights=weights)


@converts("Embed")
def embed(layer: LayerContext, indices: Value) -> Value:
    """A table's rows, by indices that may be floats, plus a bias."""
    p = layer.fields.embed_param
    weights = weight_and_bias(layer, p, (p.input_dim, p.num_output), p.num_output)
    table = module("Embed", p.input_dim, p.num_output, bias=p.bias_term)
    shape = (*indices.shape, p.num_output)
    return layer.module(table, indices, shape=shape, weights=weights)


@converts("MarginInnerProduct")
def margin_inner_product(
    layer: LayerContext, x: Value, labels: Value
) -> tuple[Value, ...]:
    """SphereFace's logits, with an angular margin for the true class, and lambda."""
    p = layer.fields.margin_inner_product_param
    x = _flatten(layer, x, p.axis)
    *batch, features = x.shape
    if math.prod(batch) != math.prod(labels.shape):
        raise layer.error(
            f"needs one label for each of {math.prod(batch)} samples, but "
            f"{labels.name!r} is {dimensions(labels.shape)}."
        )
    weights = {"weight": layer.weight((p.num_output, features), p.weight_filler)}
    schedule = (p.base, p.gamma, p.power, p.lambda_min, p.iteration)
    linear = module("MarginLinear", features, p.num_output, MARGINS[p.type], *schedule)
    shapes = [(*batch, p.num_output), (1,)]
    tops = layer.node([x, labels], shapes, module=linear, weights=weights)
    return tops[: max(len(layer.source.tops), 1)]


def weight_and_bias(
    layer: LayerContext, p: Message, shape: Shape, outputs: int
) -> dict[str, Weight]:
    weights = {"weight": layer.weight(shape, p.weight_filler)}
    if p.bias_term:
        weights["bias"] = layer.weight([outputs], p.bias_filler)
    return weights


def _flatten(layer: LayerContext, x: Value, axis: int) -> Value:
    axis = layer.axis(axis, x)
    if axis == len(x.shape) - 1:
        return x
    flatten = module("nn.Flatten", axis)
    shape = (*x.shape[:axis], math.prod(x.shape[axis:]))
    return layer.module(flatten, x, shape=shape, role="reshape", part="flatten")

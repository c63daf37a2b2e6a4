"""SphereFace."""

import math

from caffe2torch.compiler.layers.linear import flatten_from
from caffe2torch.plugin import LayerContext, Traits, Value, converts, dimensions, module

MARGINS = {"SINGLE": 1, "DOUBLE": 2, "TRIPLE": 3, "QUADRUPLE": 4}


@converts(
    "MarginInnerProduct", traits=Traits(bottoms={1: "rows"}, tops={1: "schedule"})
)
def margin_inner_product(
    layer: LayerContext, x: Value, labels: Value
) -> tuple[Value, ...]:
    """SphereFace's logits, with an angular margin for the true class, and lambda."""
    p = layer.fields.margin_inner_product_param
    x = flatten_from(layer, x, p.axis)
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
    macs = math.prod(shapes[0]) * features
    tops = layer.node([x, labels], shapes, module=linear, weights=weights, macs=macs)
    return tops[: max(len(layer.source.tops), 1)]

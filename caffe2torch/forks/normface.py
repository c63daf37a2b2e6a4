"""NormFace."""

from caffe2torch.compiler.layers.bottoms import four_axes
from caffe2torch.plugin import (
    LayerContext,
    Value,
    call,
    converts,
    method,
    module,
    topic,
)

topic("Normalize", "normface")


@converts("Normalize", meaning="normface")
def normface_normalize(layer: LayerContext, x: Value) -> list[Value]:
    """Unit length at each pixel, with no scale. A second top holds the divisor."""
    p = layer.fields.normalize_param
    order = {"L1": 1, "L2": 2}.get(p.normalize_type)
    if order is None:
        raise layer.error(f"needs normalize_type L1 or L2, not {p.normalize_type!r}.")
    if p.fix_gradient and layer.options.phase == "train":
        raise layer.error(
            "sets fix_gradient, whose backward pass is not the derivative. Remove it "
            "to train with the true gradient."
        )
    x = four_axes(layer, x)
    tops = [layer.module(module("UnitLength", order), x)]
    source = x if p.bp_norm else method(x, "detach")
    if len(layer.source.tops) > 1:
        length = call("pixel_lengths", source, order)
        shape = (x.shape[0], 1, *x.shape[2:])
        tops.append(layer.expression(length, shape, part="length"))
    return tops

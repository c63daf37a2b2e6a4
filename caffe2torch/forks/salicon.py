"""OpenSALICON's Python layers."""

import re

from caffe2torch.compiler.layers.geometry import compact
from caffe2torch.plugin import (
    LayerContext,
    Message,
    Shape,
    Traits,
    Value,
    converts,
    dimensions,
    layer_type,
    module,
)

_SIDE = r"\s*([1-9]\d{0,8})\s*"


def _stated_shape(fields: Message) -> Shape:
    """The four numbers of `param_str`, or none if it holds anything else."""
    found = re.fullmatch(",".join([_SIDE] * 4), fields.python_param.param_str)
    return tuple(map(int, found.groups())) if found else ()


def _input_traits(fields: Message) -> Traits:
    shape = _stated_shape(fields)
    return Traits(data="arrays", shapes=[shape] if shape else [])


layer_type("CustomData.CustomData", traits=_input_traits)


@converts(
    "custom_interpolation_layer.custom_interpolation_layer",
    traits=Traits(keeps="range"),
)
def interpolation(layer: LayerContext, x: Value) -> Value:
    """`nn.Upsample` with aligned corners, to the shape in `param_str`."""
    layer.expect_rank(x, 4)
    if not (shape := _stated_shape(layer.fields)):
        raise layer.error('needs its top\'s shape as param_str, such as "1,512,38,50".')
    if shape[:2] != x.shape[:2]:
        raise layer.error(
            f"would blend images or channels, to make {dimensions(shape)} of "
            f"{x.name!r} ({dimensions(x.shape)}). Start its param_str with "
            f"{x.shape[0]},{x.shape[1]}."
        )
    resize = module("nn.Upsample", compact(shape[2:]), None, "bilinear", True)
    return layer.module(resize, x, shape=shape, role="resize", fixes_size=True)

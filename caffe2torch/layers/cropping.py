"""Crops to the size of a second bottom: at given offsets, or aligned by the graph."""

from caffe2torch.errors import dimensions
from caffe2torch.graph import Shape, Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.geometry import compact
from caffe2torch.layers.registry import converts


@converts("Crop")
def crop(layer: LayerContext, x: Value, like: Value) -> Value:
    """A crop at `offset`, by default the top-left corner."""
    p = layer.fields.crop_param
    axis = layer.axis(p.axis, x)
    count = len(x.shape) - axis
    offsets = p.offset or [0]
    if len(offsets) not in (1, count):
        raise layer.error(
            f"gives {len(offsets)} offsets for {count} axes. Give one, or one for each."
        )
    return _crop(layer, x, like, tuple(offsets * (count // len(offsets))))


@converts("AutoCrop")
@converts("Crop", meaning="hed")
def mapped_crop(layer: LayerContext, x: Value, like: Value) -> Value:
    """A crop whose offsets align the two bottoms, worked out from the graph."""
    layer.expect_rank(x, 4)
    offsets = layer.dialect.files.crop_offsets.get(layer.source, "it sets crop_param")
    if isinstance(offsets, str):
        raise layer.error(
            f"cannot be aligned, and its fork would stop too: {offsets}. A Crop with a "
            "crop_param has stock Caffe's meaning in any net."
        )
    return _crop(layer, x, like, offsets)


def _crop(layer: LayerContext, x: Value, like: Value, offsets: Shape) -> Value:
    rank = len(x.shape)
    axis = rank - len(offsets)
    sizes = like.shape[axis:rank]
    if len(sizes) < len(offsets) or any(
        offset + size > room
        for offset, size, room in zip(offsets, sizes, x.shape[axis:], strict=True)
    ):
        raise layer.error(
            f"cannot crop {x.name!r} ({dimensions(x.shape)}) to {like.name!r} "
            f"({dimensions(like.shape)}) at offset {compact(offsets)}. Check the "
            "input's size and the order of the bottoms."
        )
    cut = module("Crop", compact(offsets), axis)
    return layer.module(cut, x, like, shape=x.shape[:axis] + sizes, role="reshape")

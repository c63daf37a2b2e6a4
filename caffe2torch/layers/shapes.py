"""Layers that cut, repeat or rearrange values without changing them."""

import math
from itertools import pairwise

from caffe2torch.code import Attribute, Expr, Index, method
from caffe2torch.errors import dimensions
from caffe2torch.graph import Value, module
from caffe2torch.layers.bottoms import refuse_in_place
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.registry import converts


@converts("Split")
def split(layer: LayerContext, x: Value) -> list[Value]:
    """Nothing: every top is the bottom itself."""
    return [x] * len(layer.source.tops)


@converts("Slice")
def slice_(layer: LayerContext, x: Value) -> tuple[Value, ...]:
    """`Tensor.tensor_split` at the points, or else `Tensor.chunk`."""
    p = layer.fields.slice_param
    if p.has("axis") and p.has("slice_dim"):
        raise layer.error("sets both axis and slice_dim. Keep one.")
    axis = layer.axis(p.get("slice_dim", p.axis), x)
    length, count, points = x.shape[axis], len(layer.source.tops), p.slice_point
    if points:
        sizes = [end - start for start, end in pairwise([0, *points, length])]
        if len(sizes) != count or min(sizes) < 1:
            raise layer.error(
                f"has {count} tops, so it needs {count - 1} rising slice_point values "
                f"between 0 and {length}, the length of axis {axis} of {x.name!r}."
            )
        pieces = method(x, "tensor_split", points, dim=axis)
    else:
        if length % count:
            raise layer.error(
                f"cannot cut axis {axis} of {x.name!r} ({dimensions(x.shape)}) into "
                f"{count} equal tops. Give slice_point values."
            )
        sizes = [length // count] * count
        pieces = method(x, "chunk", count, dim=axis)
    if count == 1:
        return (x,)
    refuse_in_place(layer)
    shapes = [(*x.shape[:axis], size, *x.shape[axis + 1 :]) for size in sizes]
    return layer.expressions(pieces, shapes)


@converts("Flatten")
def flatten(layer: LayerContext, x: Value) -> Value:
    """`nn.Flatten`."""
    p = layer.fields.flatten_param
    start, end = layer.axis(p.axis, x), layer.axis(p.end_axis, x) + 1
    if end < start:
        raise layer.error(f"has end_axis {p.end_axis} before axis {p.axis}. Swap them.")
    shape = (*x.shape[:start], math.prod(x.shape[start:end]), *x.shape[end:])
    if end == start:  # no axes, whose product is 1
        return layer.expression(method(x, "unsqueeze", start), shape, "reshape")
    if start == 0:  # passes take an nn.Flatten to keep the batch axis
        return layer.expression(method(x, "flatten", 0, end - 1), shape, "reshape")
    flat = module("nn.Flatten", start, -1 if end == len(x.shape) else end - 1)
    return layer.module(flat, x, shape=shape, role="reshape")


@converts("Reshape")
def reshape(layer: LayerContext, x: Value) -> Value:
    """`Tensor.reshape`. Copied axes follow the input's size."""
    p = layer.fields.reshape_param
    refuse_in_place(layer)
    rank, dims = len(x.shape), p.shape.dim
    start = p.axis if p.axis >= 0 else rank + p.axis + 1
    end = rank if p.num_axes == -1 else start + p.num_axes
    if not 0 <= start <= end <= rank:
        raise layer.error(
            f"has axis {p.axis} and num_axes {p.num_axes}, which reach outside "
            f"{x.name!r} ({dimensions(x.shape)})."
        )
    if dims.count(-1) > 1 or min(dims, default=0) < -1 or 0 in dims[rank - start :]:
        raise layer.error(
            "takes dims that are positive, -1 (once) for the rest, or 0 to copy an "
            f"axis that {x.name!r} ({dimensions(x.shape)}) has."
        )
    # Each new axis, as its length or else 0, and the bottom's axis that 0 copies.
    axes = [(0, axis) for axis in range(start)]
    axes += [(dim, axis) for axis, dim in enumerate(dims, start)]
    axes += [(0, axis) for axis in range(end, rank)]
    wanted = [dim or x.shape[axis] for dim, axis in axes]
    rest = math.prod(x.shape) // abs(math.prod(wanted))
    shape = [rest if size == -1 else size for size in wanted]
    if math.prod(shape) != math.prod(x.shape):
        raise layer.error(
            f"cannot make {dimensions(wanted)} of {x.name!r} ({dimensions(x.shape)}). "
            "Check the input's size and the dims."
        )
    sizes: list[Expr] = [dim or Index(Attribute(x, "shape"), at) for dim, at in axes]
    return layer.expression(method(x, "reshape", *(sizes or [()])), shape, "reshape")


@converts("Permute")
def permute(layer: LayerContext, x: Value) -> Value:
    """`Tensor.permute`."""
    given, axes = layer.fields.permute_param.order, list(range(len(x.shape)))
    order = given + [axis for axis in axes if axis not in given]
    if sorted(order) != axes:
        raise layer.error(
            f"needs an order of distinct axes below {len(axes)}, as {x.name!r} is "
            f"{dimensions(x.shape)}."
        )
    if order == axes:
        return x
    refuse_in_place(layer)
    shape = [x.shape[axis] for axis in order]
    return layer.expression(method(x, "permute", *order), shape, "reshape")


@converts("Tile")
def tile(layer: LayerContext, x: Value) -> Value:
    """`Tensor.repeat`."""
    p = layer.fields.tile_param
    refuse_in_place(layer)
    axis = layer.axis(p.axis, x)
    if p.tiles < 1:
        raise layer.error("needs tile_param to set tiles to 1 or more.")
    repeats = [p.tiles if other == axis else 1 for other in range(len(x.shape))]
    shape = [size * times for size, times in zip(x.shape, repeats, strict=True)]
    return layer.expression(method(x, "repeat", *repeats), shape)


@converts("ShuffleChannel")
def shuffle_channel(layer: LayerContext, x: Value) -> Value:
    """`nn.ChannelShuffle`."""
    groups = layer.fields.shuffle_channel_param.group
    refuse_in_place(layer)
    layer.expect_rank(x, 3, 4)
    if not groups or x.shape[1] % groups:
        raise layer.error(f"cannot split {x.shape[1]} channels into {groups} groups.")
    return layer.module(module("nn.ChannelShuffle", groups), x)


@converts("Reorg")
def reorg(layer: LayerContext, x: Value) -> Value:
    """YOLOv2's trade of size for channels, in Darknet's order."""
    p = layer.fields.reorg_param
    refuse_in_place(layer)
    layer.expect_rank(x, 4)
    (batch, channels, height, width), step = x.shape, p.stride
    if not step:
        raise layer.error("needs reorg_param to set a stride of 1 or more.")
    if channels % step**2 or (not p.reverse and (height % step or width % step)):
        sides = "" if p.reverse else f", and sides that are multiples of {step}"
        raise layer.error(
            f"needs channels that are a multiple of {step**2}{sides}, but {x.name!r} "
            f"is {dimensions(x.shape)}."
        )
    shape = (batch, channels * step**2, height // step, width // step)
    if p.reverse:
        shape = (batch, channels // step**2, height * step, width * step)
    return layer.module(module("Reorg", step, p.reverse), x, shape=shape)


@converts("CropCenter")
def crop_center(layer: LayerContext, x: Value) -> Value:
    """A slice that trims both ends of each axis."""
    margins = layer.fields.crop_center_param.crop_size
    if len(margins) != len(x.shape):
        raise layer.error(
            f"needs one crop_size for each axis of {x.name!r} ({dimensions(x.shape)})."
        )
    if not any(margins):
        return x
    refuse_in_place(layer)
    shape = [size - 2 * margin for size, margin in zip(x.shape, margins, strict=True)]
    slices = tuple(slice(margin or None, -margin or None) for margin in margins)
    return layer.expression(Index(x, slices if len(slices) > 1 else slices[0]), shape)

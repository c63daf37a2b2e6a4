"""Layers that cut, repeat or rearrange values without changing them."""

import math
from itertools import pairwise

from caffe2torch.compiler.ir.expressions import Attribute, Expr, Index, method
from caffe2torch.compiler.ir.graph import Value, module
from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.layers.geometry import compact
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.errors import dimensions
from caffe2torch.formats.arrays import Shape
from caffe2torch.formats.message import Message
from caffe2torch.net.aliasing import SHARED_MEMORY
from caffe2torch.net.taps import TAP
from caffe2torch.net.traits import MOVES, Traits


@converts(TAP, traits=Traits(keeps="values", pixels="aligned"))
@converts("Split", traits=Traits(view=True, keeps="values", pixels="aligned"))
def split(layer: LayerContext, x: Value) -> list[Value]:
    """Nothing: every top is the bottom itself."""
    return [x] * len(layer.source.tops)


def _slice_traits(fields: Message) -> Traits:
    return Traits(view=len(fields.top) == 1, keeps="values", pixels="aligned")


@converts("Slice", traits=_slice_traits)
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


@converts("Flatten", traits=Traits(view=True, keeps="values"))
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


@converts("Reshape", traits=Traits(view=True, keeps="values"))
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


@converts("Tile", traits=MOVES)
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


@converts(SHARED_MEMORY, traits=MOVES)
def shared_memory(layer: LayerContext, stale: Value, written: Value) -> Value:
    """No Caffe layer: the effect of an in-place layer on another view of its blob."""
    if math.prod(stale.shape) != math.prod(written.shape):
        raise layer.error(
            f"stands for the memory that {stale.name!r} shares with a blob that is "
            "resized in place. Give that layer a top of its own."
        )
    return layer.expression(
        method(written, "reshape_as", stale), stale.shape, "reshape"
    )


@converts("Crop", traits=Traits(keeps="values", pixels="cropped", bottoms={1: "size"}))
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
    return crop_at(layer, x, like, tuple(offsets * (count // len(offsets))))


def crop_at(layer: LayerContext, x: Value, like: Value, offsets: Shape) -> Value:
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

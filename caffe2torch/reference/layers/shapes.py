"""Layers that cut, repeat, rearrange or pick values."""

from collections.abc import Sequence

import numpy as np

from caffe2torch.net.aliasing import SHARED_MEMORY
from caffe2torch.net.taps import TAP
from caffe2torch.reference.context import Array, Context, computes


def as_4d(x: Array) -> Array:
    """What Caffe's num(), channels(), height() and width() make of a blob."""
    return x.reshape((*x.shape, 1, 1, 1)[:4])


@computes("Split", TAP)
def split(layer: Context, x: Array) -> list[Array]:
    return [x for _ in layer.source.tops]


@computes("Slice")
def slice_(layer: Context, x: Array) -> list[Array]:
    p = layer.fields.slice_param
    cuts = p.slice_point or len(layer.source.tops)
    return np.split(x, cuts, p.get("slice_dim", p.axis))


@computes("Flatten")
def flatten(layer: Context, x: Array) -> Array:
    p = layer.fields.flatten_param
    before, after = x.shape[: p.axis], x.shape[p.end_axis % x.ndim + 1 :]
    return x.reshape(*before, -1, *after)


@computes("Reshape")
def reshape(layer: Context, x: Array) -> Array:
    p = layer.fields.reshape_param
    first = p.axis % (x.ndim + 1)
    shape = list(x.shape)
    replaced = slice(first, None if p.num_axes < 0 else first + p.num_axes)
    shape[replaced] = [n or x.shape[first + i] for i, n in enumerate(p.shape.dim)]
    return x.reshape(shape)


@computes("Tile")
def tile(layer: Context, x: Array) -> Array:
    p = layer.fields.tile_param
    return np.concatenate([x] * p.tiles, p.axis)


@computes("Reduction")
def reduction(layer: Context, x: Array) -> Array:
    p = layer.fields.reduction_param
    rows = x.astype(np.float64).reshape(*x.shape[: p.axis], -1)
    terms = {"SUM": rows, "ASUM": abs(rows), "SUMSQ": rows**2}
    y: Array = p.coeff * terms.get(p.operation, rows / rows.shape[-1]).sum(-1)
    return y


@computes("ArgMax")
def arg_max(layer: Context, x: Array) -> Array:
    p = layer.fields.argmax_param
    rows, axis = (x, p.axis) if p.has("axis") else (x.reshape(len(x), 1, -1), 2)
    falling = np.flip(np.argsort(rows, axis, kind="stable"), axis)
    indices = falling.take(range(p.top_k), axis)
    values = np.take_along_axis(rows, indices, axis)
    if p.has("axis"):
        return values if p.out_max_val else indices
    y = np.concatenate([indices, values], 1) if p.out_max_val else indices
    return np.expand_dims(y, tuple(range(3, x.ndim)))


@computes("Filter")
def filter_(layer: Context, *bottoms: Array) -> list[Array]:
    return [x[np.flatnonzero(bottoms[-1])] for x in bottoms[:-1]]


@computes("BatchReindex")
def batch_reindex(layer: Context, x: Array, indices: Array) -> Array:
    return x.take(indices.astype(int), 0)


@computes("Parameter")
def parameter(layer: Context) -> Array:
    return layer.blobs[0].reshape(layer.fields.parameter_param.shape.dim)


@computes(SHARED_MEMORY)
def shared_memory(layer: Context, stale: Array, written: Array) -> Array:
    return written.reshape(stale.shape)


@computes("DummyData")
def dummy_data(layer: Context) -> list[Array]:
    p = layer.fields.dummy_data_param
    values = [filler.value for filler in p.data_filler] or [0]
    tops = []
    for i in range(len(layer.source.tops)):
        if p.shape:
            shape = p.shape[i % len(p.shape)].dim
        else:
            shape = [n[i % len(n)] for n in (p.num, p.channels, p.height, p.width)]
        tops.append(np.full(shape, values[i % len(values)]))
    return tops


def cut(x: Array, like: Array, axis: int, starts: Sequence[int]) -> Array:
    spans = (
        slice(at, at + n) for at, n in zip(starts, like.shape[axis:], strict=False)
    )
    return x[(slice(None),) * axis + tuple(spans)]


@computes("Crop")
def crop(layer: Context, x: Array, like: Array) -> Array:
    p = layer.fields.crop_param
    axis = p.axis % x.ndim
    return cut(x, like, axis, np.resize(p.offset or 0, x.ndim - axis).tolist())

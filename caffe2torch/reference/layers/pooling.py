"""Pooling."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from caffe2torch.reference.context import Array, Context, Message, computes
from caffe2torch.reference.layers.windows import spatial

LOWEST = np.finfo(np.float32).min

Span = tuple[int, int]  # a window's start and end, cut to the padded input


def spans(
    size: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
    pad: Sequence[int],
    ceil: bool = True,
    extra: int = 0,
    keep_last: bool = False,
) -> list[list[Span]]:
    """Each axis's windows."""
    axes = []
    for n, k, s, margin in zip(size, kernel, stride, pad, strict=True):
        count = (math.ceil if ceil else math.floor)((n + 2 * margin - k) / s) + 1
        starts = range(-margin, (count + extra) * s - margin, s)
        if not keep_last and any(pad) and starts[-1] >= n:
            starts = starts[:-1]
        axes.append([(start, min(start + k, n + margin)) for start in starts])
    return axes


def pool(x: Array, how: str, axes: list[list[Span]]) -> Array:
    if how == "STOCHASTIC":  # training draws at random, with this as the mean
        total, squares = pool(x, "SUM", axes), pool(x * x, "SUM", axes)
        return np.where(total > 0, squares / total, 0)
    if how == "AVE":
        lengths = np.ix_(*([end - start for start, end in one] for one in axes))
        return pool(x, "SUM", axes) / np.float32(math.prod(lengths))
    # A window is a box, so one axis can be pooled after the other.
    reduce = partial(np.max, initial=LOWEST) if how == "MAX" else np.sum
    for axis, windows in enumerate(axes, start=2):
        lines = np.moveaxis(x, axis, 0)
        parts = (lines[max(start, 0) : max(end, 0)] for start, end in windows)
        x = np.stack([reduce(part, axis=0) for part in parts], axis=axis)
    return x


def places_of_maxima(x: Array, axes: list[list[Span]]) -> Array:
    """row * width + column of each window's first maximum, or -1 if it has none."""
    places = np.arange(x[0, 0].size).reshape(x.shape[2:])
    mask = np.full((*x.shape[:2], *map(len, axes)), -1, np.float32)
    for at, box in zip(np.ndindex(mask.shape[2:]), product(*axes), strict=True):
        window: Any = (..., *(slice(max(start, 0), end) for start, end in box))
        if places[window].size:
            values = x[window].reshape(*x.shape[:2], -1)
            found = places[window].ravel()[values.argmax(axis=2)]
            mask[(..., *at)] = np.where(values.max(axis=2) > LOWEST, found, -1)
    return mask


@computes("Pooling")
def pooling(layer: Context, x: Array, *, block: str = "pooling_param") -> list[Array]:
    p = getattr(layer.fields, block)
    return pooled(layer, x, rounds_up(p), block=block)


def rounds_up(p: Message) -> bool:
    return p.round_mode == "CEIL" and p.ceil_mode and not p.torch_pooling


def pooled(
    layer: Context,
    x: Array,
    ceil: bool,
    extra: bool = False,
    block: str = "pooling_param",
) -> list[Array]:
    p, size = getattr(layer.fields, block), x.shape[2:]
    kernel = list(size) if p.global_pooling else spatial(p, "kernel_size", len(size))
    stride, pad = spatial(p, "stride", len(size), 1), spatial(p, "pad", len(size))
    if all(bins := spatial(p, "bin_size", 2)):
        kernel = stride = [math.ceil(size[i] / bins[i]) for i in (0, 1)]
        pad = [(bins[i] * kernel[i] - size[i]) // 2 for i in (0, 1)]
    axes = spans(size, kernel, stride, pad, ceil, extra)
    masks = [places_of_maxima(x, axes) for _ in layer.source.tops[1:]]
    return [pool(x, p.pool, axes), *masks]


@computes("SPP")
def spatial_pyramid_pooling(layer: Context, x: Array) -> Array:
    p, size, levels = layer.fields.spp_param, x.shape[2:], []
    for bins in (2**level for level in range(p.pyramid_height)):
        kernel = [math.ceil(n / bins) for n in size]
        pad = [(kernel[i] * bins - size[i] + 1) // 2 for i in (0, 1)]
        levels.append(pool(x, p.pool, spans(size, kernel, kernel, pad)))
    if len(levels) == 1:
        return levels[0]
    return np.concatenate([level.reshape(len(x), -1) for level in levels], axis=1)

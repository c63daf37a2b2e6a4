"""Layers that change a map's height and width."""

from collections.abc import Callable, Sequence

import numpy as np

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.message import Message
from caffe2torch.reference.forward import Context, computes


def sample(x: Array, size: Sequence[int], steps: Array, nearest: bool = False) -> Array:
    """Read `x` at points that lie `steps` apart, from its first pixel on."""
    for axis, count, step in zip((2, 3), size, steps, strict=True):
        positions = np.arange(count, dtype=np.float32) * np.float32(step)
        below = positions.astype(int)
        share = (positions - below).astype(np.float32).reshape(-1, *[1] * (3 - axis))
        above = np.minimum(below + 1, x.shape[axis] - 1)
        first, second = x.take(below, axis), x.take(above, axis)
        if nearest:
            x = np.where(share < 0.5, first, second)
        else:
            x = first * (1 - share) + second * share
    return x


def resize(x: Array, size: Sequence[int], nearest: bool = False) -> Array:
    """Resize so that the corner pixels stay on the corners."""
    steps = np.subtract(x.shape[2:], 1) / np.maximum(np.subtract(size, 1), 1)
    return sample(x, size, steps, nearest)


def cropped(p: Message, x: Array) -> Array:
    x = x.reshape(*x.shape, *[1] * (4 - x.ndim))
    rows, columns = (slice(-p.pad_beg, n + p.pad_end) for n in x.shape[2:])
    return x[..., rows, columns]


def target(p: Message, x: Array, scale: Callable[[int], int]) -> list[int]:
    one_factor = p.has("zoom_factor") != p.has("shrink_factor")
    if p.has("height") and p.has("width") and not one_factor:
        return [p.height, p.width]
    return [scale(n) for n in x.shape[2:]]


@computes("Interp", "InterpAdvance")
def interp(layer: Context, x: Array, like: Array | None = None) -> Array:
    p = layer.fields.interp_param
    x = cropped(p, x)
    if like is not None:
        return resize(x, like.shape[2:])
    size = target(p, x, lambda n: (n - 1) // p.shrink_factor * p.zoom_factor + 1)
    return resize(x, size, p.is_seglabel)


@computes("Interp", meaning="msrnet")
def interp_even(layer: Context, x: Array, like: Array | None = None) -> Array:
    p = layer.fields.interp_param
    if like is not None or p.is_seglabel:
        return interp(layer, x, like)
    x = cropped(p, x)
    odd = x.shape[2] % 2
    x = x[:, :, : x.shape[2] - odd, : x.shape[3] - odd]
    size = [
        n + odd for n in target(p, x, lambda n: n // p.shrink_factor * p.zoom_factor)
    ]
    return sample(x, size, np.divide(x.shape[2:], size))


@computes("Padding")
def padding(layer: Context, x: Array) -> Array:
    p = layer.fields.get("padding_param")
    start, end = (p.get(name, 0) if p else 0 for name in ("pad_beg", "pad_end"))
    if start < 0 or end < 0:
        return x[:, :, -start : x.shape[2] + end, -start : x.shape[3] + end]
    return np.pad(x, [(0, 0), (0, 0), (start, end), (start, end)])

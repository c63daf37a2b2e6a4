"""How far one array is from another, and where."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from caffe2torch.formats.arrays import Array

# An empty MAX window holds -FLT_MAX, beside which every error would look small.
_HUGE = 1e38
_PIECE = 1 << 16  # values, which stay in the cache from one pass over them to the next


@dataclass(frozen=True)
class Difference:
    """`error` is the largest gap, over the largest magnitude that was expected."""

    error: float
    shapes: tuple[tuple[int, ...], tuple[int, ...]]  # Caffe's, then PyTorch's
    position: tuple[int, ...] | None  # of the largest gap; None if the shapes differ
    values: tuple[float, float]  # at that position
    planes: tuple[Array, Array] | None = field(default=None, repr=False)

    def with_planes(self, expected: Array, found: Array) -> "Difference":
        """With a slice of each array through the position, to draw."""
        at = self.position or ()
        return replace(self, planes=(_plane(expected, at), _plane(found, at)))


def compare(expected: Array, found: Array, indices: bool = False) -> Difference:
    """NaN agrees only with NaN. An index that is off by 1 has an error of 1."""
    if expected.size == found.size == 1:
        found = found.reshape(expected.shape)
    shapes = (expected.shape, found.shape)
    if expected.shape != found.shape or not expected.size:
        error = 0.0 if expected.shape == found.shape else math.inf
        return Difference(error, shapes, None, (math.nan, math.nan))
    flat, other = expected.reshape(-1), found.reshape(-1)
    gap, worst, largest = -1.0, 0, 0.0
    for start in range(0, flat.size, _PIECE):
        piece = flat[start : start + _PIECE]
        size = _largest(piece)
        sizes = _gaps(piece, other[start : start + _PIECE], size is None)
        if sizes[at := sizes.argmax()] > gap:
            gap, worst = float(sizes[at]), start + int(at)
        largest = max(largest, _ordinary(piece) if size is None else size)
    position = tuple(map(int, np.unravel_index(worst, expected.shape)))
    values = (float(flat[worst]), float(other[worst]))
    return Difference(gap / (1 if indices else largest or 1), shapes, position, values)


def gaps(expected: Array, found: Array) -> Array:
    """The absolute differences, with at least one axis; infinite at a stray NaN."""
    expected, found = np.atleast_1d(expected, found)
    return _gaps(expected, found, _largest(expected) is None)


def _gaps(expected: Array, found: Array, has_odd: bool) -> Array:
    with np.errstate(all="ignore"):
        sizes: Array = found - expected
        np.abs(sizes, out=sizes)
        if has_odd or np.isnan(sizes.max(initial=0)):
            odd = ~(np.abs(expected) < _HUGE) | np.isnan(sizes)
            same = np.isclose(found[odd], expected[odd], 0.01, equal_nan=True)
            sizes[odd] = np.where(same, 0, np.inf)
    return sizes


def magnitude(x: Array) -> float:
    """The largest ordinary magnitude, or 1 if there is none."""
    largest = _largest(x)
    return (_ordinary(x) if largest is None else largest) or 1.0


def _ordinary(x: Array) -> float:
    return _largest(x[np.abs(x) < _HUGE]) or 0.0


def _largest(x: Array) -> float | None:
    """The largest magnitude, or None if it is huge or NaN."""
    largest = float(np.maximum(x.max(initial=0), -x.min(initial=0)))
    return largest if largest < _HUGE else None


def is_map(shape: tuple[int, ...]) -> bool:
    return len(shape) > 2 and min(shape[-2:]) > 1


def _plane(x: Array, position: tuple[int, ...]) -> Array:
    """The last two axes at a position. A vector, or a row of scores, is folded."""
    position = position if len(position) == x.ndim else (0,) * x.ndim
    if x.size and is_map(x.shape):
        return np.array(x[position[:-2]])
    row = (x[position[0]] if x.size and x.ndim > 1 else x).ravel()
    width = math.ceil(math.sqrt(row.size)) or 1
    spare = -row.size % width if row.size else 1
    return np.pad(row, (0, spare), constant_values=np.nan).reshape(-1, width)

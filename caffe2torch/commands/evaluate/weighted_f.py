"""The weighted F-measure of Margolin et al. (2014)."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage  # type: ignore[import-untyped]

from caffe2torch.formats.arrays import Array
from caffe2torch.formats.images import Pixels

_REACH, _SIGMA = 3, 5  # of the Gaussian that lets neighbours excuse a missed pixel
_HALF_WAY = 5  # the distance from the object at which a false pixel weighs 1.5, of 2
_EPSILON = np.finfo(float).eps


class WeightedF:
    """Scores maps against one mask, which must have some foreground."""

    def __init__(
        self, inside: NDArray[np.bool_], void: NDArray[np.bool_] | None
    ) -> None:
        height, width = inside.shape
        rows, columns = ndimage.distance_transform_edt(
            ~inside, return_distances=False, return_indices=True
        )
        # Only the object's surroundings take part in the smoothing.
        self.box = _span(inside, 1), _span(inside, 0)
        self.inside = inside[self.box]
        self.nearest = rows[self.box] * width + columns[self.box]
        rows -= np.arange(height, dtype=rows.dtype)[:, None]
        columns -= np.arange(width, dtype=columns.dtype)
        work = np.square(rows, dtype=np.float32)
        work += np.square(columns, dtype=np.float32)
        np.sqrt(work, out=work)
        work *= -math.log(2) / _HALF_WAY
        self.weights = np.subtract(2, np.exp(work, out=work), out=work)
        self.weights *= ~(inside if void is None else inside | void)

    def __call__(self, levels: Pixels, black: int, white: int) -> float:
        """The map's levels, and those of them that stand for 0 and 1."""
        errors = np.subtract(white, levels.take(self.nearest), dtype=np.float32)
        smooth = ndimage.gaussian_filter(
            errors, _SIGMA, mode="constant", truncate=_REACH / _SIGMA
        )
        missed = np.minimum(errors, smooth, out=smooth)[self.inside]
        hits = len(missed) - missed.sum(dtype=float) / (white - black)
        false = np.subtract(levels, black, dtype=np.float32)
        false *= self.weights
        wrong = false.sum(1).sum(dtype=float) / (white - black)
        precision, recall = hits / (hits + wrong + _EPSILON), hits / len(missed)
        return float(2 * precision * recall / (precision + recall + _EPSILON))


def _span(inside: Array, across: int) -> slice:
    found = np.flatnonzero(inside.any(across))
    return slice(max(found[0] - _REACH, 0), found[-1] + _REACH + 1)

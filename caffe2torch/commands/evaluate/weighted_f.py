"""The weighted F-measure of Margolin et al. (2014)."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage  # type: ignore[import-untyped]

from caffe2torch.formats.arrays import Array

_REACH, _SIGMA = 3, 5  # of the Gaussian that lets neighbours excuse a missed pixel
_HALF_WAY = 5  # the distance from the object at which a false pixel weighs 1.5, of 2
_EPSILON = np.finfo(float).eps


class WeightedF:
    """Scores maps in 0..1 against one mask, which must have some foreground."""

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
        distances = np.sqrt(
            np.square(rows, dtype="f4") + np.square(columns, dtype="f4")
        )
        self.weights = 2 - np.exp(distances * np.float32(-np.log(2) / _HALF_WAY))
        self.weights[inside if void is None else inside | void] = 0

    def __call__(self, pixels: Array) -> float:
        errors = 1 - pixels.take(self.nearest)
        smooth = ndimage.gaussian_filter(
            errors, _SIGMA, mode="constant", truncate=_REACH / _SIGMA
        )
        missed = np.minimum(errors, smooth, out=smooth)[self.inside]
        hits, wrong = (
            len(missed) - missed.sum(),
            np.einsum("ij,ij", pixels, self.weights),
        )
        precision, recall = hits / (hits + wrong + _EPSILON), hits / len(missed)
        return float(2 * precision * recall / (precision + recall + _EPSILON))


def _span(inside: Array, across: int) -> slice:
    found = np.flatnonzero(inside.any(across))
    return slice(max(found[0] - _REACH, 0), found[-1] + _REACH + 1)

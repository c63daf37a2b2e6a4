"""What one grayscale map adds to the scores of salient object detection.

The definitions are PySODMetrics'. All but the weighted F-measure need only to know how
many pixels of each level lie on the object and beside it, so they work on histograms.
"""

from typing import NamedTuple

import numpy as np

from caffe2torch.commands.evaluate.scores import Tally
from caffe2torch.commands.evaluate.weighted_f import WeightedF
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.images import Pixels
from caffe2torch.formats.masks import Mask

BETA_SQUARED = 0.3
_EPSILON = np.finfo(float).eps
_LEVELS = np.arange(256)


class Truth:
    """A mask, with what its scores need of it. Any number of maps can share it."""

    def __init__(self, mask: Mask) -> None:
        inside = mask.foreground
        # Added to a level, this gives its bin: background, object, or void.
        self.offsets = inside * np.uint16(256)
        if mask.void is not None:
            self.offsets[mask.void] = 512
        counts = np.count_nonzero(inside, 1), np.count_nonzero(inside, 0)
        y, x = (round(n @ np.arange(len(n)) / max(n.sum(), 1)) + 1 for n in counts)
        self.quadrants = [
            (rows, columns)
            for rows in (slice(y), slice(y, None))
            for columns in (slice(x), slice(x, None))
        ]
        self.weighted_f = WeightedF(inside, mask.void) if counts[0].any() else None


class _Quadrant(NamedTuple):
    counts: Array  # 2 x 256: the background's pixels of each level, then the object's
    levels: Pixels  # of the whole map
    place: tuple[slice, slice]


def tally_map(levels: Pixels, truth: Truth) -> Tally:
    """`levels` is (H, W), of the mask's size. It is stretched to 0..1 first."""
    bins = truth.offsets + levels
    parts = [
        np.bincount(bins[at].ravel(), minlength=768)[:512].reshape(2, 256)
        for at in truth.quadrants
    ]
    counts = np.sum(parts, 0)
    total, present = max(counts.sum(), 1), np.flatnonzero(counts.any(0)).tolist()
    black, white = (present[0], present[-1]) if len(present) > 1 else (0, 255)
    values = (_LEVELS / 255 - black / 255) / (white / 255 - black / 255)
    mean = counts.sum(0) @ values / total
    if total == levels.size and abs(values - 2 * mean).min() < 1e-12:
        mean = values[levels].mean()  # a tie, which PySODMetrics' rounding decides
    # Under each threshold, the pixels that are marked. The last is the adaptive one.
    steps = (values * 255).astype(int)
    firsts = [*steps.searchsorted(_LEVELS), values.searchsorted(min(2 * mean, 1))]
    from_level = np.pad(counts[:, ::-1].cumsum(1)[:, ::-1], ((0, 0), (0, 1)))
    (wrong, hits), wanted = from_level[:, firsts], counts[1].sum()
    precision, recall = hits / np.maximum(hits + wrong, 1), hits / max(wanted, 1)
    f = (1 + BETA_SQUARED) * precision * recall
    f /= np.where(hits, BETA_SQUARED * precision + recall, 1)
    e = _e_measure(hits, wrong, wanted, total)
    union = wanted + from_level[0, 128]
    quadrants = [
        _Quadrant(n, levels, at) for n, at in zip(parts, truth.quadrants, strict=True)
    ]
    numbers = {
        "images": 1,
        "mae": (counts[0] @ values + counts[1] @ (1 - values)) / total,
        "s_measure": _s_measure(counts, quadrants, values),
        "weighted_f": truth.weighted_f(levels, black, white) if truth.weighted_f else 0,
        "adaptive_f": f[-1],
        "adaptive_e": e[-1],
        "iou": from_level[1, 128] / union if union else 1,  # of the map as it came
    }
    curves = {"precision": precision, "recall": recall, "f": f, "e": e}
    return {
        **{name: np.array([value], float) for name, value in numbers.items()},
        **{name: curve[:-1] for name, curve in curves.items()},
    }


def _e_measure(hits: Array, wrong: Array, wanted: int, total: int) -> Array:
    """The enhanced alignment of Fan et al. (2018), which has four kinds of pixel."""
    marked = hits + wrong
    if wanted in (0, total):
        return np.asarray((marked if wanted else total - marked) / max(total - 1, 1))
    sizes = np.array([[total - wanted - wrong, wanted - hits], [wrong, hits]])
    map_bias = np.arange(2)[:, None, None] - marked / total
    mask_bias = np.arange(2)[:, None] - wanted / total
    alignment = 2 * map_bias * mask_bias / (map_bias**2 + mask_bias**2 + _EPSILON)
    return np.asarray(((alignment + 1) ** 2 / 4 * sizes).sum((0, 1)) / (total - 1))


def _s_measure(counts: Array, quadrants: list[_Quadrant], values: Array) -> float:
    """The structure measure of Fan et al. (2017): half by object, half by region."""
    sizes, agreement = counts.sum(1), np.stack([1 - values, values])
    if not sizes.all():
        return float((counts * agreement).sum() / max(sizes.sum(), 1))
    means = (counts * agreement).sum(1) / sizes
    squares = (counts * (agreement - means[:, None]) ** 2).sum(1)
    spreads = np.sqrt(squares / np.maximum(sizes - 1, 1))
    by_object = sizes @ (2 * means / (means**2 + 1 + spreads))
    by_region = sum(
        size * _similarity(one, values)
        for one in quadrants
        if (size := one.counts.sum())
    )
    return max(float((by_object + by_region) / 2 / sizes.sum()), 0)


def _similarity(quadrant: _Quadrant, values: Array) -> float:
    counts, size = quadrant.counts, quadrant.counts.sum()
    x, y = counts.sum(0) @ values / size, counts[1].sum() / size
    if counts.max() == size == quadrant.levels[quadrant.place].size and 0 < x < 1:
        # On an even gray, this mean's rounding decides between a score of 0 and 1.
        x = values[quadrant.levels][quadrant.place].mean()
    dx, dy = values - x, np.arange(2) - y
    moments = np.array(
        [counts.sum(0) @ dx**2 + counts.sum(1) @ dy**2, dy @ counts @ dx]
    )
    variances, covariance = moments / (size - 1 + _EPSILON)
    top, bottom = 4 * x * y * covariance, (x**2 + y**2) * variances
    return float(top / (bottom + _EPSILON) if top else not bottom)

"""Scores as papers give them. Tallies add up over images, and over processes.

`saliency.tally_map` and `classes.tally_classes` make the tally of one image.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.formats.arrays import Array

Tally = dict[str, Array]


class Title(NamedTuple):
    full: str
    short: str


TITLES = {
    "mae": Title("MAE", "MAE"),
    "s_measure": Title("S-measure", "S"),
    "weighted_f": Title("weighted F-measure", "wF"),
    "adaptive_f": Title("adaptive F-measure", "adpF"),
    "mean_f": Title("mean F-measure", "meanF"),
    "max_f": Title("max F-measure", "maxF"),
    "adaptive_e": Title("adaptive E-measure", "adpE"),
    "mean_e": Title("mean E-measure", "meanE"),
    "max_e": Title("max E-measure", "maxE"),
    "iou": Title("mean IoU", "IoU"),
    "miou": Title("mIoU", "mIoU"),
    "pixel_accuracy": Title("pixel accuracy", "pixel accuracy"),
}
LOWER_IS_BETTER = ("mae",)
_CURVES = ("precision", "recall", "f", "e")


def added(first: Mapping[str, Array], second: Mapping[str, Array]) -> Tally:
    """Counts by class are as long as their highest class needs."""
    total = dict(first)
    for name, counts in second.items():
        short, long = sorted((total.get(name, counts[:0]), counts), key=len)
        total[name] = long.copy()
        total[name][: len(short)] += short
    return total


def image_count(tally: Tally) -> int:
    return int(tally["images"][0])


def scores_of(tally: Tally) -> dict[str, float]:
    """By the keys of `TITLES`, in their order."""
    if "hits" in tally:
        overlaps = iou_by_class(tally).values()
        return {
            "miou": sum(overlaps) / max(len(overlaps), 1),
            "pixel_accuracy": float(tally["hits"].sum() / max(tally["pixels"][0], 1)),
        }
    found = {name: total.mean() for name, total in tally.items()}
    for name in "fe":
        found[f"mean_{name}"], found[f"max_{name}"] = found[name], tally[name].max()
    count = image_count(tally)
    return {name: float(found[name] / count) for name in TITLES if name in found}


def curves_of(tally: Tally) -> dict[str, Array]:
    """Each is the mean over the images, at the thresholds 0 to 255."""
    return {name: tally[name] / image_count(tally) for name in _CURVES if name in tally}


def iou_by_class(tally: Tally) -> dict[int, float]:
    """Of the classes that are in a result or a mask."""
    hits, areas = tally["hits"], tally["areas"]
    return {
        int(n): float(hits[n] / (areas[n] - hits[n])) for n in np.flatnonzero(areas)
    }


def digits_for(tally: Tally) -> int:
    """As in the papers' tables."""
    return 4 if "hits" in tally else 3


def describe(tally: Tally) -> Iterator[str]:
    count = image_count(tally)
    yield f"Scores over {count} image{'s' * (count != 1)}:"
    for name, value in scores_of(tally).items():
        yield f"  {TITLES[name].full:20}{value:.{digits_for(tally)}f}"


def check_size(mask: object, truth: Array, other: object, result: Array) -> None:
    """`mask` and `other` name the two arrays."""
    if truth.shape != result.shape:
        raise ConversionError(
            f"{mask} is {dimensions(truth.shape)}, but {other} is "
            f"{dimensions(result.shape)}. Resize one of them."
        )

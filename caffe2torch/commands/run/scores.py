"""Scores as papers give them. Tallies add up over images, and over processes."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.images import Pixels, read_classes, read_foreground

Tally = dict[str, Array]

BETA_SQUARED = 0.3
VOID = 255
_MOST_CLASSES = 1 << 16


def added(first: Mapping[str, Array], second: Mapping[str, Array]) -> Tally:
    """Counts by class are as long as their highest class needs."""
    total = dict(first)
    for name, counts in second.items():
        short, long = sorted((total.get(name, counts[:0]), counts), key=len)
        total[name] = long + np.pad(short, (0, len(long) - len(short)))
    return total


def tally_map(grayscale: Pixels, mask: Path) -> Tally:
    truth = _of_size(read_foreground(mask), grayscale, mask) > 0.5
    inside = np.bincount(grayscale[truth], minlength=256)
    outside = np.bincount(grayscale[~truth], minlength=256)
    levels, wanted = np.arange(256) / 255, inside.sum()
    # For each threshold, the pixels at or above it.
    hits, marked = (n[::-1].cumsum()[::-1] for n in (inside, inside + outside))
    precision, recall = hits / np.maximum(marked, 1), hits / max(wanted, 1)
    adaptive = min(int(np.ceil(2 * grayscale.mean())), 255)
    union = marked[128] + wanted - hits[128]
    numbers = {
        "images": 1,
        "MAE": (inside @ (1 - levels) + outside @ levels) / grayscale.size,
        "adaptive": _f_measure(precision, recall)[adaptive],
        "IoU": hits[128] / union if union else 1,
    }
    tally = {name: np.array([value], float) for name, value in numbers.items()}
    return {**tally, "precision": precision, "recall": recall}


def tally_classes(classes: Array, mask: Path, first: int, count: int | None) -> Tally:
    """`count` classes from `first`. A net that ends in an argmax gives no count."""
    truth = _of_size(read_classes(mask), classes, mask)
    end = first + count if count else _MOST_CLASSES
    scored = (truth >= first) & ((truth != VOID) | bool(count and end > VOID))
    truth, classes = truth[scored], classes[scored]
    if truth.max(initial=0) >= end:
        raise ConversionError(
            f"{mask} holds the class {truth.max()}, but the net's are {first} to "
            f"{end - 1}. Check --masks and --first-class."
        )
    return {
        "images": np.ones(1),
        "hits": np.bincount(truth[truth == classes], minlength=count or 0),
        "areas": np.bincount(np.concatenate([truth, classes]), minlength=count or 0),
    }


def describe(tally: Tally) -> Iterator[str]:
    count = int(tally["images"][0])
    digits = 4 if "hits" in tally else 3  # as in the papers' tables
    yield f"Scores over {count} image{'s' * (count != 1)}:"
    for name, value in _scores(tally, count).items():
        yield f"  {name:20}{value:.{digits}f}"


def _scores(tally: Tally, count: int) -> dict[str, float]:
    if "hits" in tally:
        areas = tally["areas"]
        hits = np.pad(tally["hits"], (0, len(areas) - len(tally["hits"])))
        overlaps = hits[areas > 0] / (areas - hits)[areas > 0]
        return {
            "mIoU": overlaps.sum() / max(len(overlaps), 1),
            "pixel accuracy": 2 * hits.sum() / max(areas.sum(), 1),
        }
    mean = {name: total / count for name, total in tally.items()}
    return {
        "MAE": mean["MAE"][0],
        "max F-measure": _f_measure(mean["precision"], mean["recall"]).max(),
        "adaptive F-measure": mean["adaptive"][0],
        "mean IoU": mean["IoU"][0],
    }


def _f_measure(precision: Array, recall: Array) -> Array:
    weighted = np.maximum(BETA_SQUARED * precision + recall, 1e-12)
    return np.asarray((1 + BETA_SQUARED) * precision * recall / weighted)


def _of_size(truth: Array, result: Array, mask: Path) -> Array:
    if truth.shape != result.shape:
        raise ConversionError(
            f"{mask} is {dimensions(truth.shape)}, but its image is "
            f"{dimensions(result.shape)}. Resize one of them."
        )
    return truth

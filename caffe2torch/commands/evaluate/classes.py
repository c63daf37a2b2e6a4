"""What one class map adds to the mIoU and the pixel accuracy."""

import numpy as np

from caffe2torch.commands.evaluate.scores import Tally
from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.masks import VOID

_MOST_CLASSES = 1 << 16


def tally_classes(
    classes: Array, truth: Array, mask: object, first: int = 0, count: int | None = None
) -> Tally:
    """`count` classes from `first`, if that is known. `mask` names `truth`."""
    end = first + count if count else _MOST_CLASSES
    has_class_255 = bool(count and end > VOID)
    scored = (truth >= first) & ((truth != VOID) | has_class_255)
    truth, classes = truth[scored], classes[scored]
    if truth.max(initial=0) >= end:
        raise ConversionError(
            f"{mask} holds the class {truth.max()}, but the classes are {first} to "
            f"{end - 1}. Check --masks and --first-class."
        )
    if not 0 <= classes.min(initial=0) <= classes.max(initial=0) < _MOST_CLASSES:
        raise ConversionError(
            f"The map for {mask} holds numbers outside 0 to {_MOST_CLASSES - 1}, which "
            "are no classes. Check the maps."
        )
    # Where a map gives no class, the mask's class is missed, and no other is counted.
    given = (classes >= first) & ((classes != VOID) | has_class_255)
    areas = np.bincount(np.concatenate([truth, classes[given]]))
    return {
        "images": np.ones(1),
        "pixels": np.array([len(truth)]),
        "hits": np.bincount(truth[truth == classes], minlength=len(areas)),
        "areas": areas,
    }

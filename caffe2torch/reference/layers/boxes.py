"""What the detection layers share. A box is xmin, ymin, xmax, ymax."""

import numpy as np

from caffe2torch.reference.context import Array


def falling(scores: Array) -> Array:
    """The indices from the best score down, with ties in their first order."""
    return np.argsort(-scores, kind="stable")


def corners(x: Array, y: Array, width: Array, height: Array) -> Array:
    return np.stack([x - width / 2, y - height / 2, x + width / 2, y + height / 2], -1)


def overlaps(box: Array, others: Array, extra: int) -> Array:
    def area(low: Array, high: Array) -> Array:
        return np.asarray(np.maximum(high - low + extra, 0).prod(-1))

    common = area(
        np.maximum(box[:2], others[:, :2]), np.minimum(box[2:], others[:, 2:])
    )
    union = area(box[:2], box[2:]) + area(others[:, :2], others[:, 2:]) - common
    return np.where(common > 0, common / union, 0)


def suppress(
    boxes: Array,
    threshold: float,
    *,
    extra: int = 0,
    eta: float = 1.0,
    drops_equal: bool = False,
    most: int | None = None,
) -> list[int]:
    """Walk down the boxes, and keep each that overlaps no kept one too much."""
    kept: list[int] = []
    winners, bound = np.empty_like(boxes), np.float32(threshold)
    for index, box in enumerate(boxes):
        if len(kept) == most:
            break
        ious = overlaps(box, winners[: len(kept)], extra)
        if not np.any(ious >= bound if drops_equal else ious > bound):
            winners[len(kept)] = box
            kept.append(index)
            if bound > 0.5:
                bound *= np.float32(eta)
    return kept

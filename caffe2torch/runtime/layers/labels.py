"""Class numbers, as losses and metrics take them."""

import torch
from torch import Tensor


def counted_labels(labels: Tensor, ignore: tuple[int, ...]) -> Tensor:
    """True where a label is none of the ignored ones."""
    counted = torch.ones_like(labels, dtype=torch.bool)
    for ignored in ignore:
        counted = counted & (labels != ignored)
    return counted


def checked_labels(labels: Tensor, classes: int) -> Tensor:
    # Unlike an `if`, this neither waits for a GPU nor breaks a compiled graph.
    torch._assert_async(
        ((labels >= 0) & (labels < classes)).all(),
        "A label is out of bounds: each must be a class number, from 0, or be ignored.",
    )
    return labels

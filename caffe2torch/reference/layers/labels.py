"""Class numbers, as losses and metrics take them."""

import numpy as np

from caffe2torch.reference.context import Array, Context, Message


def labelled_rows(
    scores: Array, labels: Array, axis: int, fields: Message
) -> tuple[Array, Array]:
    """A row of class scores for each label that is not ignored, and those labels."""
    rows = np.moveaxis(scores, axis, -1).reshape(-1, scores.shape[axis])
    labels = labels.ravel().astype(int)
    kept = ~np.isin(labels, fields.ignore_label if fields.has("ignore_label") else [])
    return rows[kept], labels[kept]


def check_range(layer: Context, rows: Array, labels: Array) -> None:
    outside = labels[(labels < 0) | (labels >= rows.shape[1])]
    if outside.size:
        raise layer.source.error(
            f"got the label {outside[0]}, which is out of bounds for {rows.shape[1]} "
            "classes. Give it class numbers, from 0."
        )

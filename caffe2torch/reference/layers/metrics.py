"""Layers that score predictions. A running total is that of the first batch."""

import numpy as np

from caffe2torch.dialects.topics import STOCK
from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.labels import check_range, labelled_rows


def ranking(rows: Array) -> Array:
    """Each row's classes from best to worst; among equals, the highest comes first."""
    return np.argsort(rows, axis=1, kind="stable")[:, ::-1]


def mean_or(values: Array, empty: float = 0.0) -> float:
    return float(values.mean()) if values.size else empty


@computes("Accuracy")
def accuracy(
    layer: Context, scores: Array, labels: Array, absent: float = 0
) -> list[Array]:
    p, meaning = layer.fields.accuracy_param, layer.dialect.meaning("Accuracy")
    rows, labels = labelled_rows(scores, labels, p.axis, p)
    if meaning == STOCK:
        check_range(layer, rows, labels)
        own = np.take_along_axis(rows, labels[:, None], 1)
        hits = (rows >= own).sum(1) <= p.top_k
    else:
        hits = (ranking(rows)[:, : p.top_k] == labels[:, None]).any(1)
    each = [mean_or(hits[labels == c], absent) for c in range(rows.shape[1])]
    return [np.asarray(mean_or(hits)), np.array(each)]

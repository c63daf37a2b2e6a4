"""Layers that score predictions. A running total is that of the first batch."""

import numpy as np

from caffe2torch.dialects import STOCK
from caffe2torch.reader.caffemodel import Array
from caffe2torch.reference.forward import Context, computes
from caffe2torch.reference.labels import check_range, labelled_rows


def _ranking(rows: Array) -> Array:
    """Each row's classes from best to worst; among equals, the highest comes first."""
    return np.argsort(rows, axis=1, kind="stable")[:, ::-1]


def _mean(values: Array, empty: float = 0.0) -> float:
    return float(values.mean()) if values.size else empty


@computes("Accuracy")
def accuracy(layer: Context, scores: Array, labels: Array) -> list[Array]:
    p, meaning = layer.fields.accuracy_param, layer.dialect.meaning("Accuracy")
    rows, labels = labelled_rows(scores, labels, p.axis, p)
    if meaning == STOCK:
        check_range(layer, rows, labels)
        own = np.take_along_axis(rows, labels[:, None], 1)
        hits = (rows >= own).sum(1) <= p.top_k
    else:
        hits = (_ranking(rows)[:, : p.top_k] == labels[:, None]).any(1)
    absent, shape = (1, [-1, 1, 1, 1]) if meaning == "segnet" else (0, [-1])
    each = [_mean(hits[labels == c], absent) for c in range(rows.shape[1])]
    return [np.asarray(_mean(hits)), np.reshape(each, shape)]


@computes("SegAccuracy")
def seg_accuracy(layer: Context, scores: Array, labels: Array) -> Array:
    rows, labels = labelled_rows(scores, labels, 1, layer.fields.seg_accuracy_param)
    check_range(layer, rows, labels)
    guesses = _ranking(rows)[:, 0]
    hits = guesses == labels
    recalls = np.array([_mean(hits[labels == c]) for c in np.unique(labels)])
    unions = ((labels == c) | (guesses == c) for c in range(rows.shape[1]))
    ious = np.array([_mean(hits[union], 1) for union in unions])
    return np.reshape([_mean(hits), _mean(recalls), _mean(ious)], (1, 1, 1, 3))

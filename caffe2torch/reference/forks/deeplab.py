"""DeepLab, in its first and second versions."""

import numpy as np

from caffe2torch.net.tables import read_numbers
from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.labels import check_range, labelled_rows
from caffe2torch.reference.layers.losses import softmax_costs, softmax_with_loss
from caffe2torch.reference.layers.metrics import mean_or, ranking


@computes("SoftmaxWithLoss", meaning="deeplab")
def deeplab_softmax_loss(layer: Context, scores: Array, labels: Array) -> Array:
    if not (p := layer.fields.get("softmaxloss_param")):
        return softmax_with_loss(layer, scores, labels)
    costs, kept = softmax_costs(layer, p, scores, labels)
    weights = np.ones(scores.shape[1])
    if p.has("weight_source"):
        weights *= read_numbers(layer.source, p.weight_source)
    return np.full((1, 1, 1, 1), costs @ weights[kept] / weights[kept].sum())


@computes("SegAccuracy")
def seg_accuracy(layer: Context, scores: Array, labels: Array) -> Array:
    rows, labels = labelled_rows(scores, labels, 1, layer.fields.seg_accuracy_param)
    check_range(layer, rows, labels)
    guesses = ranking(rows)[:, 0]
    hits = guesses == labels
    recalls = np.array([mean_or(hits[labels == c]) for c in np.unique(labels)])
    unions = ((labels == c) | (guesses == c) for c in range(rows.shape[1]))
    ious = np.array([mean_or(hits[union], 1) for union in unions])
    return np.reshape([mean_or(hits), mean_or(recalls), mean_or(ious)], (1, 1, 1, 3))


@computes("Padding")
def padding(layer: Context, x: Array) -> Array:
    p = layer.fields.get("padding_param")
    start, end = (p.get(name, 0) if p else 0 for name in ("pad_beg", "pad_end"))
    if start < 0 or end < 0:
        return x[:, :, -start : x.shape[2] + end, -start : x.shape[3] + end]
    return np.pad(x, [(0, 0), (0, 0), (start, end), (start, end)])

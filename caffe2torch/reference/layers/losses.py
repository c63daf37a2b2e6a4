"""Loss layers."""

import numpy as np

from caffe2torch.dialects.topics import STOCK
from caffe2torch.net.tables import read_matrix
from caffe2torch.reference.context import Array, Context, Message, computes
from caffe2torch.reference.layers.activations import probabilities
from caffe2torch.reference.layers.labels import check_range, labelled_rows


def divisor(
    p: Message, default: str, valid: int, full: int, batch: int, newer: bool = True
) -> int:
    if p.has("normalize"):
        default = "VALID" if p.normalize else "BATCH_SIZE"
    if newer:
        default = p.get("normalization", default)
    sizes = {"VALID": valid, "FULL": full, "BATCH_SIZE": batch, "NONE": 1}
    return max(1, sizes[default])


def as_rows(x: Array) -> Array:
    return x.reshape(len(x), -1).astype(np.float64)


def softmax_costs(
    layer: Context, p: Message, scores: Array, labels: Array
) -> tuple[Array, Array]:
    """The cost and the class of each label that `p` does not ignore."""
    axis = layer.fields.softmax_param.axis
    rows, kept = labelled_rows(probabilities(scores, axis), labels, axis, p)
    check_range(layer, rows, kept)
    chosen = np.maximum(rows[np.arange(len(kept)), kept], np.finfo(np.float32).tiny)
    return -np.log(chosen, dtype=np.float64), kept


@computes("SoftmaxWithLoss")
def softmax_with_loss(layer: Context, scores: Array, labels: Array) -> Array:
    p = layer.fields.loss_param
    costs, kept = softmax_costs(layer, p, scores, labels)
    batch = int(np.prod(scores.shape[: layer.fields.softmax_param.axis]))
    return np.asarray(costs.sum() / divisor(p, "VALID", len(kept), labels.size, batch))


def sigmoid_costs(logits: Array, labels: Array) -> tuple[Array, Array]:
    """Each pixel's cost and label, with a row for each sample."""
    logits, labels = as_rows(logits), as_rows(labels)
    return np.logaddexp(0, logits) - logits * labels, labels


@computes("SigmoidCrossEntropyLoss")
def sigmoid_loss(layer: Context, logits: Array, labels: Array) -> Array:
    return binary_total(layer, *sigmoid_costs(logits, labels))


def binary_total(layer: Context, costs: Array, labels: Array) -> Array:
    p = layer.fields.loss_param
    kept = costs[labels.astype(int) != p.get("ignore_label")]
    size = divisor(p, "BATCH_SIZE", kept.size, costs.size, len(costs))
    return np.asarray(kept.sum() / size)


def one_hot(layer: Context, rows: Array, labels: Array) -> Array:
    labels = labels.ravel().astype(int)
    check_range(layer, rows, labels)
    return np.asarray(labels[:, None] == np.arange(rows.shape[1]))


def floored_log(x: Array) -> Array:
    return np.asarray(np.log(np.maximum(x, 1e-20)))


@computes("MultinomialLogisticLoss")
def multinomial_loss(layer: Context, scores: Array, labels: Array) -> Array:
    rows = as_rows(scores)
    return np.asarray(-floored_log(rows[one_hot(layer, rows, labels)]).mean())


@computes("InfogainLoss")
def infogain_loss(
    layer: Context, scores: Array, labels: Array, *third: Array
) -> list[Array]:
    p, common = layer.fields.infogain_loss_param, layer.fields.loss_param
    if p.has("axis") or layer.dialect.meaning("InfogainLoss") == STOCK:
        scores = probabilities(scores, p.axis)
        rows, kept = labelled_rows(scores, labels, p.axis, common)
        batch = int(np.prod(scores.shape[: p.axis]))
        size = divisor(common, "VALID", len(kept), labels.size, batch)
    else:
        rows, kept, size = as_rows(scores), labels, len(scores)
    matrix = third[0] if third else read_matrix(layer.source, p.source)
    gains = one_hot(layer, rows, kept) @ matrix.reshape(rows.shape[1], -1)
    return [-(gains * floored_log(rows)).sum(dtype=np.float64) / size, scores]


@computes("HingeLoss")
def hinge_loss(layer: Context, scores: Array, labels: Array) -> Array:
    rows = as_rows(scores)
    costs = np.maximum(0, np.where(one_hot(layer, rows, labels), 1 - rows, 1 + rows))
    power = {"L1": 1, "L2": 2}[layer.fields.hinge_loss_param.norm]
    return np.asarray((costs**power).sum() / len(rows))


@computes("EuclideanLoss")
def euclidean_loss(layer: Context, a: Array, b: Array) -> Array:
    return np.asarray(((as_rows(a) - as_rows(b)) ** 2).sum() / len(a) / 2)


@computes("ContrastiveLoss")
def contrastive_loss(layer: Context, a: Array, b: Array, similar: Array) -> Array:
    p = layer.fields.contrastive_loss_param
    distance = np.linalg.norm(as_rows(a) - as_rows(b), axis=1)
    if p.legacy_version:
        apart = np.maximum(p.margin - distance**2, 0)
    else:
        apart = np.maximum(p.margin - distance, 0) ** 2
    costs = np.where(similar.ravel().astype(int), distance**2, apart)
    return np.asarray(costs.sum() / len(a) / 2)

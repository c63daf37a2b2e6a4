"""Loss layers."""

import numpy as np

from caffe2torch.dialects import STOCK
from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.message import Message
from caffe2torch.reader.tables import read_matrix, read_numbers
from caffe2torch.reference.activations import probabilities
from caffe2torch.reference.forward import Context, computes
from caffe2torch.reference.labels import check_range, labelled_rows


def divisor(
    p: Message, default: str, valid: int, full: int, batch: int, newer: bool = True
) -> int:
    if p.has("normalize"):
        default = "VALID" if p.normalize else "BATCH_SIZE"
    if newer:
        default = p.get("normalization", default)
    sizes = {"VALID": valid, "FULL": full, "BATCH_SIZE": batch, "NONE": 1}
    return max(1, sizes[default])


def _rows(x: Array) -> Array:
    return x.reshape(len(x), -1).astype(np.float64)


@computes("SoftmaxWithLoss")
def softmax_with_loss(layer: Context, scores: Array, labels: Array) -> Array:
    deeplab, axis = (
        layer.fields.get("softmaxloss_param"),
        layer.fields.softmax_param.axis,
    )
    p = deeplab or layer.fields.loss_param
    rows, kept = labelled_rows(probabilities(scores, axis), labels, axis, p)
    check_range(layer, rows, kept)
    chosen = np.maximum(rows[np.arange(len(kept)), kept], np.finfo(np.float32).tiny)
    weights = np.ones(scores.shape[axis])
    if p.has("weight_source"):
        weights *= read_numbers(layer.source, p.get("weight_source"))
    elif p.get("weight_by_label_freqs"):
        weights *= p.class_weighting
    total = -np.log(chosen) @ weights[kept]
    if deeplab:
        return np.full((1, 1, 1, 1), total / weights[kept].sum())
    batch = int(np.prod(scores.shape[:axis]))
    newer = layer.dialect.meaning("SoftmaxWithLoss", layer.source) == STOCK
    return np.asarray(total / divisor(p, "VALID", len(kept), labels.size, batch, newer))


@computes("SigmoidCrossEntropyLoss")
def sigmoid_loss(layer: Context, logits: Array, labels: Array) -> Array:
    p, logits, labels = layer.fields.loss_param, _rows(logits), _rows(labels)
    meaning = layer.dialect.meaning("SigmoidCrossEntropyLoss", layer.source)
    costs = np.logaddexp(0, logits) - logits * labels
    if meaning == STOCK:
        kept = costs[labels.astype(int) != p.get("ignore_label")]
        size = divisor(p, "BATCH_SIZE", kept.size, costs.size, len(costs))
        return np.asarray(kept.sum() / size)
    if meaning == "pspnet":
        return np.asarray(costs.sum() / len(costs))
    total = 0.0
    for cost, label in zip(costs, labels, strict=True):
        ones, zeros = cost[label == 1], cost[label == 0]
        if meaning == "msrnet":
            total += 10 * ones.sum() + zeros.sum()
        else:
            factor = 1.1 if meaning == "rcf" else p.weight
            balanced = zeros.size * ones.sum() + factor * ones.size * zeros.sum()
            total += balanced / (ones.size + zeros.size)
    return np.asarray(total / len(costs))


@computes("MultiChannelReweightedSigmoidCrossEntropyLoss")
def multi_label_edge_loss(layer: Context, logits: Array, labels: Array) -> Array:
    total = 0.0
    for x, label in zip(logits, labels, strict=True):
        words = np.ascontiguousarray(label.reshape(len(label), -1).T, "<f4")
        bits = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little") == 1
        kept = ~bits[:, -1]
        x, bits = _rows(x).T[kept], bits[kept]
        edges, is_set = bits.any(1).sum(), bits[:, : x.shape[1]]
        positive = (len(x) - edges) * np.logaddexp(0, -x[is_set]).sum()
        negative = edges * np.logaddexp(0, x[~is_set]).sum()
        total += (positive + negative) / max(1, len(x))
    return np.asarray(total / len(logits))


def _one_hot(layer: Context, rows: Array, labels: Array) -> Array:
    labels = labels.ravel().astype(int)
    check_range(layer, rows, labels)
    return np.asarray(labels[:, None] == np.arange(rows.shape[1]))


def _log(x: Array) -> Array:
    return np.asarray(np.log(np.maximum(x, 1e-20)))


@computes("MultinomialLogisticLoss")
def multinomial_loss(layer: Context, scores: Array, labels: Array) -> Array:
    rows = _rows(scores)
    return np.asarray(-_log(rows[_one_hot(layer, rows, labels)]).mean())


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
        rows, kept, size = _rows(scores), labels, len(scores)
    matrix = third[0] if third else read_matrix(layer.source, p.source)
    gains = _one_hot(layer, rows, kept) @ matrix.reshape(rows.shape[1], -1)
    return [-(gains * _log(rows)).sum(dtype=np.float64) / size, scores]


@computes("HingeLoss")
def hinge_loss(layer: Context, scores: Array, labels: Array) -> Array:
    rows = _rows(scores)
    costs = np.maximum(0, np.where(_one_hot(layer, rows, labels), 1 - rows, 1 + rows))
    power = {"L1": 1, "L2": 2}[layer.fields.hinge_loss_param.norm]
    return np.asarray((costs**power).sum() / len(rows))


@computes("EuclideanLoss")
def euclidean_loss(layer: Context, a: Array, b: Array) -> Array:
    return np.asarray(((_rows(a) - _rows(b)) ** 2).sum() / len(a) / 2)


@computes("ContrastiveLoss")
def contrastive_loss(layer: Context, a: Array, b: Array, similar: Array) -> Array:
    p = layer.fields.contrastive_loss_param
    distance = np.linalg.norm(_rows(a) - _rows(b), axis=1)
    if p.legacy_version:
        apart = np.maximum(p.margin - distance**2, 0)
    else:
        apart = np.maximum(p.margin - distance, 0) ** 2
    costs = np.where(similar.ravel().astype(int), distance**2, apart)
    return np.asarray(costs.sum() / len(a) / 2)


@computes("SmoothL1Loss")
def smooth_l1_loss(layer: Context, a: Array, b: Array, *weights: Array) -> Array:
    p, s = layer.fields.loss_param, layer.fields.smooth_l1_loss_param.sigma**2
    inside, outside, *_ = *map(_rows, weights), 1, 1
    d = np.abs(inside * (_rows(a) - _rows(b)))
    total = (outside * np.where(d < 1 / s, s * d**2 / 2, d - 0.5 / s)).sum()
    positions = len(a)
    if layer.dialect.meaning("SmoothL1Loss", layer.source) == "rfcn":
        positions *= int(np.prod(a.shape[2:]))
    return np.asarray(total / divisor(p, "VALID", positions, positions, len(a)))

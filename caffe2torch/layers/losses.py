"""Loss layers. A top holds the unweighted value, as in Caffe."""

import math
from collections.abc import Sequence
from typing import Any

from caffe2torch.dialects import STOCK
from caffe2torch.errors import dimensions
from caffe2torch.graph import Module, Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.labels import check_labels, ignored_labels
from caffe2torch.layers.registry import converts
from caffe2torch.reader.tables import read_matrix, read_numbers

_HED = {"balanced": True, "train_others": True}
# The forks of the sigmoid loss: the weights of labels 0 and 1, and their other traits.
_SIGMOID_FORKS: dict[str, tuple[tuple[float, float], dict[str, bool]]] = {
    "hed": ((1, 1), _HED),
    "cpfp": ((1, 1), _HED),
    "rcf": ((1.1, 1), {"balanced": True}),
    "msrnet": ((1, 10), {}),
}


def _loss(layer: LayerContext, loss: Module, *bottoms: Value, **details: Any) -> Value:
    scores, target = bottoms[:2]
    if not scores.shape or scores.shape[:1] != target.shape[:1]:
        raise layer.mismatch(scores, target)
    details.setdefault("shape", ())
    return layer.module(loss, *bottoms, role="loss", **details)


def _check_counts(layer: LayerContext, first: Value, *others: Value) -> None:
    for other in others:
        if math.prod(other.shape) != math.prod(first.shape):
            raise layer.mismatch(first, other)


def _classes_of_rows(layer: LayerContext, scores: Value, labels: Value) -> int:
    """For layers that take one label an item, and all its scores as classes."""
    if (math.prod(labels.shape),) != scores.shape[:1]:
        raise layer.mismatch(scores, labels)
    return math.prod(scores.shape[1:])


def _normalization(layer: LayerContext, default: str, newer: bool = True) -> str:
    """A loss's divisor: the `newer` field, `normalization`, wins over `normalize`."""
    p = layer.fields.loss_param
    older = {True: "VALID", False: "BATCH_SIZE", None: default}[p.get("normalize")]
    named = p.get("normalization", older)
    return str(named if newer else older).lower()


def _class_weights(
    layer: LayerContext, weights: Sequence[float], classes: int
) -> tuple[float, ...]:
    if len(weights) != classes:
        raise layer.error(
            f"has {len(weights)} class weights for {classes} classes. Give one a class."
        )
    return tuple(weights)


@converts("SoftmaxWithLoss")
def softmax_with_loss(layer: LayerContext, scores: Value, labels: Value) -> Value:
    """Cross-entropy with Caffe's divisors; SegNet's and DeepLab's class weights."""
    if layer.fields.has("softmaxloss_param"):
        return _deeplab_softmax_loss(layer, scores, labels)
    p = layer.fields.loss_param
    axis = check_labels(layer, scores, labels, layer.fields.softmax_param.axis)
    # SegNet's line of forks goes by `normalize` alone.
    meaning = layer.dialect.meaning("SoftmaxWithLoss", layer.source)
    divisor = _normalization(layer, "VALID", newer=meaning == STOCK)
    loss = module("SoftmaxLoss", p.get("ignore_label"), divisor, axis)
    weights = p.class_weighting
    if p.weight_by_label_freqs:
        weights = _class_weights(layer, weights, scores.shape[axis])
        loss = loss.given(class_weights=weights)
    return _loss(layer, loss, scores, labels)


def _deeplab_softmax_loss(layer: LayerContext, scores: Value, labels: Value) -> Value:
    p = layer.fields.get("softmaxloss_param")
    check_labels(layer, scores, labels, 1)
    loss = module("WeightedMeanSoftmaxLoss", ignored_labels(p))
    if p.has("weight_source"):
        numbers = read_numbers(layer.source, p.get("weight_source"))
        if any(number < 0 for number in numbers):
            raise layer.error("has a negative class weight in its weight_source.")
        loss = loss.given(class_weights=_class_weights(layer, numbers, scores.shape[1]))
    return _loss(layer, loss, scores, labels, shape=(1, 1, 1, 1))


@converts("SigmoidCrossEntropyLoss")
def sigmoid_loss(layer: LayerContext, logits: Value, labels: Value) -> Value:
    """Binary cross-entropy: plain, or weighted as in HED, RCF, CPFP or MSRNet."""
    p = layer.fields.loss_param
    _check_counts(layer, logits, labels)
    meaning = layer.dialect.meaning("SigmoidCrossEntropyLoss", layer.source)
    loss = module("SigmoidLoss", ignored_labels(p), _normalization(layer, "BATCH_SIZE"))
    if meaning != STOCK:  # the forks parse those fields, and do not use them
        loss = module("SigmoidLoss")
    if meaning in _SIGMOID_FORKS:
        (negative, positive), traits = _SIGMOID_FORKS[meaning]
        loss = loss.given(class_weights=(negative * p.weight, positive), **traits)
    return _loss(layer, loss, logits, labels)


@converts("MultiChannelReweightedSigmoidCrossEntropyLoss")
def multi_label_edge_loss(layer: LayerContext, logits: Value, labels: Value) -> Value:
    """CASENet's balanced loss, whose labels are bit patterns."""
    layer.expect_rank(logits, 4)
    if logits.shape[2:] != labels.shape[2:]:
        raise layer.mismatch(logits, labels)
    if logits.shape[1] >= 32 * labels.shape[1]:
        raise layer.error(
            f"needs {logits.shape[1] // 32 + 1} label channels for {logits.shape[1]} "
            f"classes, but {labels.name!r} is {dimensions(labels.shape)}."
        )
    return _loss(layer, module("MultiLabelEdgeLoss"), logits, labels)


@converts("MultinomialLogisticLoss")
def multinomial_loss(layer: LayerContext, scores: Value, labels: Value) -> Value:
    """The negative logarithm of the label's probability."""
    _classes_of_rows(layer, scores, labels)
    return _loss(layer, module("MultinomialLoss"), scores, labels)


@converts("InfogainLoss")
def infogain_loss(
    layer: LayerContext, scores: Value, labels: Value, matrix: Value | None = None
) -> list[Value]:
    """Cross-entropy through a matrix, of logits; in PSPNet's fork, of probabilities."""
    p = layer.fields.infogain_loss_param
    if p.has("axis") or layer.dialect.meaning("InfogainLoss") == STOCK:
        axis = check_labels(layer, scores, labels, p.axis)
        classes, ignore = scores.shape[axis], ignored_labels(layer.fields.loss_param)
        loss = module(
            "InfogainLoss", None, ignore, _normalization(layer, "VALID"), axis
        )
    else:
        classes = _classes_of_rows(layer, scores, labels)
        loss = module("InfogainLoss", softmax=False)
    source = p.source
    if not matrix and not source:
        raise layer.error("needs a matrix: a third bottom, or a `source` file.")
    table = matrix or read_matrix(layer.source, source)
    if math.prod(table.shape) != classes**2:
        raise layer.error(
            f"needs a {classes}x{classes} matrix, not {dimensions(table.shape)}."
        )
    if isinstance(table, Value):
        tops = [_loss(layer, loss, scores, labels, table)]
    else:
        state = {"matrix": layer.constant(table.reshape(classes, classes))}
        loss = loss.given(channels=classes)
        tops = [_loss(layer, loss, scores, labels, weights=state)]
    if len(layer.source.tops) > 1 and loss.arguments["softmax"]:
        softmax = module("nn.Softmax", loss.arguments["dim"])
        tops.append(layer.module(softmax, scores, role="probability", part="prob"))
    return tops


@converts("HingeLoss")
def hinge_loss(layer: LayerContext, scores: Value, labels: Value) -> Value:
    """One-against-all hinge loss, plain or squared."""
    _classes_of_rows(layer, scores, labels)
    squared = layer.fields.hinge_loss_param.norm == "L2"
    return _loss(layer, module("HingeLoss", squared), scores, labels)


@converts("EuclideanLoss")
def euclidean_loss(layer: LayerContext, a: Value, b: Value) -> Value:
    """Half the sum of squared differences, over the batch size."""
    _check_counts(layer, a, b)
    return _loss(layer, module("EuclideanLoss"), a, b)


@converts("ContrastiveLoss")
def contrastive_loss(layer: LayerContext, a: Value, b: Value, similar: Value) -> Value:
    """The loss of siamese nets, in both its versions."""
    p = layer.fields.contrastive_loss_param
    _check_counts(layer, a, b)
    _classes_of_rows(layer, a, similar)
    for x in (a, b):
        if math.prod(x.shape[2:]) > 1:
            raise layer.error(
                f"compares vectors, but {x.name!r} is {dimensions(x.shape)}. Put a "
                "Flatten layer before it."
            )
    loss = module("ContrastiveLoss", p.margin, p.legacy_version)
    return _loss(layer, loss, a, b, similar)


@converts("SmoothL1Loss")
def smooth_l1_loss(
    layer: LayerContext,
    a: Value,
    b: Value,
    inside: Value | None = None,
    outside: Value | None = None,
) -> Value:
    """The box loss of SSD, Fast and Faster R-CNN and R-FCN, with its weights."""
    bottoms = list(filter(None, (a, b, inside, outside)))
    _check_counts(layer, *bottoms)
    sigma = layer.fields.smooth_l1_loss_param.sigma
    if not 1e-18 < abs(sigma) < 1e18:
        raise layer.error(f"cannot square a sigma of {sigma}. Use 1 or 3, say.")
    is_rfcn = layer.dialect.meaning("SmoothL1Loss", layer.source) == "rfcn"
    layer.fields.loss_param.ignore("ignore_label")
    mode = _normalization(layer, "VALID")
    per_position = is_rfcn and mode != "batch_size" and len(a.shape) > 2
    divisor = "positions" if per_position else "batch_size"
    loss = module("SmoothL1Loss", sigma, 1 if mode == "none" else divisor)
    return _loss(layer, loss, *bottoms)

"""Loss layers. A top holds the unweighted value, as in Caffe."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from caffe2torch.compiler.ir.graph import Module, Value, module
from caffe2torch.compiler.layers.bottoms import check_labels, ignored_labels
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.dialects.topics import STOCK
from caffe2torch.errors import dimensions
from caffe2torch.net.tables import read_matrix
from caffe2torch.net.traits import CLASS_LOSS, Content, Traits, TraitsRule

BINARY_LOSS = Traits(loss=True, bottoms={0: "logits", 1: "flags"})


def loss_if_weighted(bottoms: Mapping[int, Content]) -> TraitsRule:
    """For a type to which Caffe gives no loss_weight, so that it then only reports."""
    loss, metric = (
        Traits(loss=True, bottoms=bottoms),
        Traits(metric=True, bottoms=bottoms),
    )
    return lambda fields: loss if fields.has("loss_weight") else metric


def loss_top(
    layer: LayerContext, loss: Module, *bottoms: Value, **details: Any
) -> Value:
    scores, target = bottoms[:2]
    if not scores.shape or scores.shape[:1] != target.shape[:1]:
        raise layer.mismatch(scores, target)
    details.setdefault("shape", ())
    return layer.module(loss, *bottoms, role="loss", **details)


def check_counts(layer: LayerContext, first: Value, *others: Value) -> None:
    for other in others:
        if math.prod(other.shape) != math.prod(first.shape):
            raise layer.mismatch(first, other)


def classes_of_rows(layer: LayerContext, scores: Value, labels: Value) -> int:
    """For layers that take one label an item, and all its scores as classes."""
    if (math.prod(labels.shape),) != scores.shape[:1]:
        raise layer.mismatch(scores, labels)
    return math.prod(scores.shape[1:])


def normalization(layer: LayerContext, default: str, newer: bool = True) -> str:
    """A loss's divisor: the `newer` field, `normalization`, wins over `normalize`."""
    p = layer.fields.loss_param
    older = {True: "VALID", False: "BATCH_SIZE", None: default}[p.get("normalize")]
    named = p.get("normalization", older)
    return str(named if newer else older).lower()


def class_weights(
    layer: LayerContext, weights: Sequence[float], classes: int
) -> tuple[float, ...]:
    if len(weights) != classes:
        raise layer.error(
            f"has {len(weights)} class weights for {classes} classes. Give one a class."
        )
    return tuple(weights)


@converts("SoftmaxWithLoss", traits=CLASS_LOSS)
def softmax_with_loss(layer: LayerContext, scores: Value, labels: Value) -> Value:
    """Cross-entropy with Caffe's divisors."""
    axis = check_labels(layer, scores, labels, layer.fields.softmax_param.axis)
    ignored = layer.fields.loss_param.get("ignore_label")
    loss = module("SoftmaxLoss", ignored, normalization(layer, "VALID"), axis)
    return loss_top(layer, loss, scores, labels)


@converts("SigmoidCrossEntropyLoss", traits=BINARY_LOSS)
def sigmoid_loss(layer: LayerContext, logits: Value, labels: Value) -> Value:
    """Binary cross-entropy."""
    return binary_loss(layer, "SigmoidLoss", logits, labels)


def binary_loss(
    layer: LayerContext, name: str, logits: Value, labels: Value, **arguments: Any
) -> Value:
    """A loss that takes the sigmoid loss's `ignore_label` and divisors."""
    check_counts(layer, logits, labels)
    ignored = ignored_labels(layer.fields.loss_param)
    loss = module(name, ignored, normalization(layer, "BATCH_SIZE"), **arguments)
    return loss_top(layer, loss, logits, labels)


def old_sigmoid_loss(
    layer: LayerContext, logits: Value, labels: Value, **weighting: Any
) -> Value:
    """As the older forks have it: they parse these fields, and do not use them."""
    check_counts(layer, logits, labels)
    layer.fields.loss_param.ignore("ignore_label", "normalize", "normalization")
    return loss_top(layer, module("SigmoidLoss", **weighting), logits, labels)


@converts(
    "MultinomialLogisticLoss",
    traits=Traits(loss=True, bottoms={0: "fractions", 1: "classes"}),
)
def multinomial_loss(layer: LayerContext, scores: Value, labels: Value) -> Value:
    """The negative logarithm of the label's probability."""
    classes_of_rows(layer, scores, labels)
    return loss_top(layer, module("MultinomialLoss"), scores, labels)


@converts(
    "InfogainLoss",
    traits=Traits(loss=True, bottoms={0: "fractions", 1: "classes", 2: "fractions"}),
)
def infogain_loss(
    layer: LayerContext, scores: Value, labels: Value, matrix: Value | None = None
) -> list[Value]:
    """Cross-entropy through a matrix, of logits; in PSPNet's fork, of probabilities."""
    p = layer.fields.infogain_loss_param
    if p.has("axis") or layer.dialect.meaning("InfogainLoss") == STOCK:
        axis = check_labels(layer, scores, labels, p.axis)
        classes, ignore = scores.shape[axis], ignored_labels(layer.fields.loss_param)
        loss = module("InfogainLoss", None, ignore, normalization(layer, "VALID"), axis)
    else:
        classes = classes_of_rows(layer, scores, labels)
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
        tops = [loss_top(layer, loss, scores, labels, table)]
    else:
        state = {"matrix": layer.constant(table.reshape(classes, classes))}
        loss = loss.given(channels=classes)
        tops = [loss_top(layer, loss, scores, labels, weights=state)]
    if len(layer.source.tops) > 1 and loss.arguments["softmax"]:
        softmax = module("nn.Softmax", loss.arguments["dim"])
        tops.append(layer.module(softmax, scores, role="probability", part="prob"))
    return tops


@converts("HingeLoss", traits=CLASS_LOSS)
def hinge_loss(layer: LayerContext, scores: Value, labels: Value) -> Value:
    """One-against-all hinge loss, plain or squared."""
    classes_of_rows(layer, scores, labels)
    squared = layer.fields.hinge_loss_param.norm == "L2"
    return loss_top(layer, module("HingeLoss", squared), scores, labels)


@converts("EuclideanLoss", traits=Traits(loss=True, bottoms={0: "estimates"}))
def euclidean_loss(layer: LayerContext, a: Value, b: Value) -> Value:
    """Half the sum of squared differences, over the batch size."""
    check_counts(layer, a, b)
    return loss_top(layer, module("EuclideanLoss"), a, b)


@converts("ContrastiveLoss", traits=Traits(loss=True, bottoms={2: "flags"}))
def contrastive_loss(layer: LayerContext, a: Value, b: Value, similar: Value) -> Value:
    """The loss of siamese nets, in both its versions."""
    p = layer.fields.contrastive_loss_param
    check_counts(layer, a, b)
    classes_of_rows(layer, a, similar)
    for x in (a, b):
        if math.prod(x.shape[2:]) > 1:
            raise layer.error(
                f"compares vectors, but {x.name!r} is {dimensions(x.shape)}. Put a "
                "Flatten layer before it."
            )
    loss = module("ContrastiveLoss", p.margin, p.legacy_version)
    return loss_top(layer, loss, a, b, similar)

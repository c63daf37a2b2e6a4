"""Layers that score predictions."""

from caffe2torch.code import method
from caffe2torch.dialects import STOCK
from caffe2torch.graph import Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.labels import check_labels, ignored_labels
from caffe2torch.layers.registry import converts


@converts("Accuracy")
def accuracy(layer: LayerContext, scores: Value, labels: Value) -> tuple[Value, ...]:
    """Top-k accuracy, overall and for each class, with each fork's rule for ties."""
    p, meaning = layer.fields.accuracy_param, layer.dialect.meaning("Accuracy")
    axis = check_labels(layer, scores, labels, p.axis)
    classes, bottoms = scores.shape[axis], (scores, labels)
    if p.top_k > classes:
        raise layer.error(f"has a top_k of {p.top_k}, but only {classes} classes.")
    metric = module("Accuracy", p.top_k, ignored_labels(p), axis, meaning != STOCK)
    if len(layer.source.tops) < 2:
        return layer.node(bottoms, [()], "metric", module=metric)
    metric = metric.given(absent=float(meaning == "segnet"))
    overall, each = layer.node(bottoms, [(), (classes,)], "metric", module=metric)
    if meaning == "segnet":
        column = method(each, "reshape", -1, 1, 1, 1)
        each = layer.expression(column, (classes, 1, 1, 1), "reshape", "per_class")
    return overall, each


@converts("SegAccuracy")
def seg_accuracy(layer: LayerContext, scores: Value, labels: Value) -> Value:
    """Pixel accuracy, mean recall and mean IoU, of one batch or of all so far."""
    p = layer.fields.seg_accuracy_param
    check_labels(layer, scores, labels, 1)
    p.ignore("metric")  # all three are reported, whichever it names
    window = 1 if p.reset else None
    if p.has("test_iter"):  # PiCANet's fork resets one call late, and never in training
        period = p.test_iter + 1
        window = period if layer.source.phase == "test" else None
    metric = module("SegAccuracy", scores.shape[1], ignored_labels(p), window)
    return layer.module(metric, scores, labels, shape=(1, 1, 1, 3), role="metric")

"""Layers that score predictions."""

from caffe2torch.compiler.ir.graph import Value, module
from caffe2torch.compiler.layers.bottoms import check_labels, ignored_labels
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.dialects.topics import STOCK
from caffe2torch.net.traits import CLASS_METRIC


@converts("Accuracy", traits=CLASS_METRIC)
def accuracy(
    layer: LayerContext, scores: Value, labels: Value, *, absent: float = 0.0
) -> tuple[Value, ...]:
    """Top-k accuracy, overall and for each class. Forks break ties in the older way."""
    p, meaning = layer.fields.accuracy_param, layer.dialect.meaning("Accuracy")
    axis = check_labels(layer, scores, labels, p.axis)
    classes, bottoms = scores.shape[axis], (scores, labels)
    if p.top_k > classes:
        raise layer.error(f"has a top_k of {p.top_k}, but only {classes} classes.")
    metric = module("Accuracy", p.top_k, ignored_labels(p), axis, meaning != STOCK)
    if len(layer.source.tops) < 2:
        return layer.node(bottoms, [()], "metric", module=metric)
    metric = metric.given(absent=absent)
    return layer.node(bottoms, [(), (classes,)], "metric", module=metric)

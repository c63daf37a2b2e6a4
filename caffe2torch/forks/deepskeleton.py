"""DeepSkeleton, which grew out of HED's fork."""

from caffe2torch.compiler.layers.bottoms import check_labels
from caffe2torch.compiler.layers.losses import check_counts, loss_top, normalization
from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.dialects.clues import fed_by, kind
from caffe2torch.forks.hed import mapped_crop
from caffe2torch.plugin import (
    LayerContext,
    Traits,
    Value,
    call,
    converts,
    module,
    topic,
)

_HINTS = [(kind("Quantize", "Rescale"), "deepskeleton")]

topic("Crop", "deepskeleton", hints=_HINTS)
topic("SigmoidCrossEntropyLoss", "deepskeleton", hints=_HINTS)
topic(
    "SoftmaxWithLoss",
    "deepskeleton",
    hints=_HINTS,
    doubts=[fed_by("ImageLabelmapData")],
    choices=[
        "--dialect deepskeleton: DeepSkeleton (balanced against the background)",
        "--dialect hed or bvlc: the other forks with that data layer (plain)",
    ],
)
converts("Crop", meaning="deepskeleton")(mapped_crop)


@converts("SoftmaxWithLoss", meaning="deepskeleton")
def balanced_softmax_loss(layer: LayerContext, scores: Value, labels: Value) -> Value:
    """The background and the other classes are each weighted by the other's share."""
    axis = check_labels(layer, scores, labels, layer.fields.softmax_param.axis)
    ignored = layer.fields.loss_param.get("ignore_label")
    divisor = normalization(layer, "VALID", newer=False)
    loss = module("BalancedSoftmaxLoss", ignored, divisor, axis)
    return loss_top(layer, loss, scores, labels)


@converts("SigmoidCrossEntropyLoss", meaning="deepskeleton")
def skeleton_sigmoid_loss(layer: LayerContext, logits: Value, labels: Value) -> Value:
    """HED's, with every label but 0 taken as 1."""
    check_counts(layer, logits, labels)
    layer.fields.loss_param.ignore("ignore_label", "normalize")
    return loss_top(layer, module("SkeletonSigmoidLoss"), logits, labels)


@converts("Quantize", traits=Traits(discrete=True, pixels="aligned"))
def scale_classes(layer: LayerContext, scales: Value) -> Value:
    """Sorts a skeleton's scales into four classes, and the rest into the background."""
    return layer.expression(call("scale_classes", scales), scales.shape)


@converts("Rescale", traits=Traits(discrete=True, pixels="aligned"))
def scale_targets(layer: LayerContext, scales: Value) -> tuple[Value, ...]:
    """Maps the scales within a receptive field to -1..1. A second top marks them."""
    field = positive(layer, layer.fields.rescale_param, "rf")
    tops = layer.expressions(call("scale_targets", scales, field), [scales.shape] * 2)
    return tops[: len(layer.source.tops)]

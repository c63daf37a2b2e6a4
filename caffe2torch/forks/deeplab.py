"""DeepLab, in its first and second versions."""

from caffe2torch.compiler.layers.bottoms import check_labels, ignored_labels
from caffe2torch.compiler.layers.geometry import compact
from caffe2torch.compiler.layers.losses import (
    class_weights,
    loss_top,
    softmax_with_loss,
)
from caffe2torch.dialects.clues import sets
from caffe2torch.net.tables import read_numbers
from caffe2torch.plugin import (
    CLASS_METRIC,
    PLAIN,
    LayerContext,
    Traits,
    Value,
    converts,
    layer_type,
    module,
    topic,
)

topic(
    "SoftmaxWithLoss",
    "deeplab",
    proofs=[(sets("softmaxloss_param"), "deeplab")],
)
layer_type("ImageSegData", traits=Traits(data="images", tops={1: "masks"}))
layer_type("MatWrite", traits=Traits(sink="writes"))
layer_type(
    "DenseCRF",
    refusal="it is DeepLab's post-processing of the scores in its first bottom",
)


@converts("SoftmaxWithLoss", meaning="deeplab")
def deeplab_softmax_loss(layer: LayerContext, scores: Value, labels: Value) -> Value:
    """The first version's mean, weighted by class."""
    if not (p := layer.fields.get("softmaxloss_param")):
        return softmax_with_loss(layer, scores, labels)
    check_labels(layer, scores, labels, 1)
    loss = module("WeightedMeanSoftmaxLoss", ignored_labels(p))
    if p.has("weight_source"):
        numbers = read_numbers(layer.source, p.get("weight_source"))
        if any(number < 0 for number in numbers):
            raise layer.error("has a negative class weight in its weight_source.")
        loss = loss.given(class_weights=class_weights(layer, numbers, scores.shape[1]))
    return loss_top(layer, loss, scores, labels, shape=(1, 1, 1, 1))


@converts("SegAccuracy", traits=CLASS_METRIC)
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


@converts("Padding", traits=PLAIN)
def padding(layer: LayerContext, x: Value) -> Value:
    """`nn.ZeroPad2d`, which crops where the amounts are negative."""
    layer.expect_rank(x, 4)
    p = layer.fields.get("padding_param")
    start, end = (p.get("pad_beg", 0), p.get("pad_end", 0)) if p else (0, 0)
    if {type(start), type(end)} != {int} or start * end < 0:
        raise layer.error("needs pad_beg and pad_end to be whole numbers of one sign.")
    pad = module("nn.ZeroPad2d", compact((start, end) * 2))
    shape = (*x.shape[:2], *(n + start + end for n in x.shape[2:]))
    return layer.module(pad, x, shape=shape)

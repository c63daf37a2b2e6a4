"""CASENet."""

from caffe2torch.compiler.layers.losses import loss_top
from caffe2torch.plugin import LayerContext, Traits, Value, converts, dimensions, module


@converts(
    "MultiChannelReweightedSigmoidCrossEntropyLoss",
    traits=Traits(loss=True, bottoms={1: "bits"}),
)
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
    return loss_top(layer, module("MultiLabelEdgeLoss"), logits, labels)

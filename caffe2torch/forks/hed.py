"""HED, and RCF after it."""

from caffe2torch.compiler.layers.losses import old_sigmoid_loss
from caffe2torch.compiler.layers.shapes import crop_at
from caffe2torch.plugin import LayerContext, Traits, Value, converts, layer_type, topic

topic("Crop", "hed")
topic("SigmoidCrossEntropyLoss", "hed", "rcf")
layer_type("ImageLabelmapData", traits=Traits(data="images"))


@converts(
    "AutoCrop", traits=Traits(keeps="values", pixels="cropped", bottoms={1: "size"})
)
@converts("Crop", meaning="hed")
def mapped_crop(layer: LayerContext, x: Value, like: Value) -> Value:
    """A crop whose offsets align the two bottoms, worked out from the graph."""
    layer.expect_rank(x, 4)
    offsets = layer.dialect.files.crop_offsets.get(layer.source, "it sets crop_param")
    if isinstance(offsets, str):
        raise layer.error(
            f"cannot be aligned, and its fork would stop too: {offsets}. A Crop with a "
            "crop_param has stock Caffe's meaning in any net."
        )
    return crop_at(layer, x, like, offsets)


@converts("SigmoidCrossEntropyLoss", meaning="cpfp")
@converts("SigmoidCrossEntropyLoss", meaning="hed")
def hed_sigmoid_loss(layer: LayerContext, logits: Value, labels: Value) -> Value:
    """Balanced by class. CPFP adds a weight for the negatives."""
    weights = (layer.fields.loss_param.weight, 1)
    return old_sigmoid_loss(
        layer, logits, labels, class_weights=weights, balanced=True, train_others=True
    )


@converts("SigmoidCrossEntropyLoss", meaning="rcf")
def rcf_sigmoid_loss(layer: LayerContext, logits: Value, labels: Value) -> Value:
    """Balanced by class, with negatives times 1.1."""
    return old_sigmoid_loss(
        layer, logits, labels, class_weights=(1.1, 1), balanced=True
    )

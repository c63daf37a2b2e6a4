"""DOOBNet, which finds occlusion boundaries and their orientation."""

from caffe2torch.compiler.layers.losses import (
    BINARY_LOSS,
    binary_loss,
    loss_if_weighted,
)
from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.forks.faster_rcnn import smooth_l1_sigma
from caffe2torch.plugin import LayerContext, Value, converts, module


@converts("ClassBalancedSigmoidCrossEntropyAttentionLoss", traits=BINARY_LOSS)
def attention_loss(layer: LayerContext, logits: Value, labels: Value) -> Value:
    """Cross-entropy that is balanced by class, and stresses the hard pixels."""
    p = layer.fields.attention_loss_param
    stress = {"beta": positive(layer, p, "beta"), "gamma": p.gamma}
    return binary_loss(layer, "AttentionLoss", logits, labels, **stress)


@converts("OrientationSmoothL1Loss", traits=loss_if_weighted({2: "flags"}))
def orientation_loss(
    layer: LayerContext, x: Value, angles: Value, mask: Value
) -> Value:
    """The smooth L1 loss of angles, under a mask."""
    for other in (angles, mask):
        if other.shape != x.shape or not x.shape:
            raise layer.mismatch(x, other)
    loss = module("OrientationLoss", smooth_l1_sigma(layer))
    return layer.module(loss, x, angles, mask, shape=())

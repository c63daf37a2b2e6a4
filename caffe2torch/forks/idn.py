"""IDN, for super-resolution. CF-Caffe and VPGNet have the same loss."""

from caffe2torch.compiler.layers.losses import check_counts, loss_top
from caffe2torch.plugin import LOSS, LayerContext, Value, converts, module


@converts("L1Loss", traits=LOSS)
def l1_loss(layer: LayerContext, a: Value, b: Value) -> Value:
    """The sum of absolute differences, over the batch size."""
    check_counts(layer, a, b)
    return loss_top(layer, module("AbsoluteLoss"), a, b)

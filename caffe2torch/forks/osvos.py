"""OSVOS."""

from caffe2torch.compiler.layers.losses import BINARY_LOSS, old_sigmoid_loss
from caffe2torch.plugin import LayerContext, Value, converts


@converts("SigmoidCrossEntropyBalanceLoss", traits=BINARY_LOSS)
def balance_loss(layer: LayerContext, logits: Value, labels: Value) -> Value:
    """HED's balanced loss, under a name of its own."""
    return old_sigmoid_loss(
        layer, logits, labels, class_weights=(1, 1), balanced=True, train_others=True
    )

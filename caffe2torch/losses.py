"""The losses that `convert` writes into `losses.py` for a net with a dense output."""

from caffe2torch.runtime.losses import (
    edge_loss,
    edges_from_mask,
    egnet_loss,
    iou_loss,
    pspnet_loss,
    softmax_loss,
)

__all__ = [
    "edge_loss",
    "edges_from_mask",
    "egnet_loss",
    "iou_loss",
    "pspnet_loss",
    "softmax_loss",
]

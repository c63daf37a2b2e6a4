"""OSVOS."""

from caffe2torch.reference.context import computes
from caffe2torch.reference.forks.hed import hed_sigmoid_loss

computes("SigmoidCrossEntropyBalanceLoss")(hed_sigmoid_loss)

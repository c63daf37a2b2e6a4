"""DSCLRCN, which sweeps an LSTM along the rows and columns of a map."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.recurrent import CaffeLSTM
from caffe2torch.runtime.losses import as_float_pair


def unbroken(sequences: Tensor) -> Tensor:
    """An LSTM's `cont` for sequences that start at the first step, and only there."""
    return F.pad(torch.ones_like(sequences[..., 0])[1:], (0, 0, 1, 0))


class ContextLSTM(CaffeLSTM):
    """Adds `forget_bias` to the forget gate.

    With `static_once`, the static input enters at the first step alone.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        static_features: int = 0,
        forget_bias: float = 0.0,
        static_once: bool = False,
    ) -> None:
        super().__init__(in_features, out_features, static_features)
        self.forget_bias, self.static_once = forget_bias, static_once

    def drive(self, x: Tensor, *static: Tensor) -> Tensor:
        drive: Tensor = self.input(x.flatten(2))
        if self.static is not None:
            context = self.static(static[0].reshape(x.shape[1], -1))
            drive[: 1 if self.static_once else None] += context
        drive[..., self.width : 2 * self.width] += self.forget_bias
        return drive


class NSSLoss(nn.Module):
    """Minus the mean of a map at its fixations, averaged over the batch.

    As in Caffe, an image without fixations gives NaN.
    """

    def forward(self, saliency: Tensor, fixations: Tensor) -> Tensor:
        x, weights = as_float_pair(saliency.flatten(1), fixations.flatten(1))
        return -((x * weights).sum(1) / weights.abs().sum(1)).mean()

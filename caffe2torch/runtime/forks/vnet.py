"""V-Net's Python layer."""

import torch
from torch import Tensor, nn

from caffe2torch.runtime.losses import as_float_pair, with_gradient_of


class DiceScore(nn.Module):
    """The sum over a batch of the Dice overlap of the likelier class with the labels.

    It rises as the model learns: descending V-Net's gradient, which is no derivative of
    it, improves the overlap. That gradient cancels the `loss_weight` that follows.
    """

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, probabilities: Tensor, labels: Tensor) -> Tensor:
        back, fore = probabilities.unbind(1)
        fore, truth = as_float_pair(fore, labels.reshape(fore.shape[0], -1) > 0.5)
        with torch.no_grad():
            found = fore > back
            shared = (found * truth).sum(1, keepdim=True)
            union = (found + truth).sum(1, keepdim=True)
            slope = 2 * (truth * union - 2 * fore * shared) / union.clamp(min=1) ** 2
        steer = (slope * (back - fore)).sum() / self.loss_weight
        return with_gradient_of((2 * shared / (union + 1e-5)).sum(0), steer)

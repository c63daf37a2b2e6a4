"""DOOBNet, which finds occlusion boundaries and their orientation."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.forks.faster_rcnn import SmoothL1Loss
from caffe2torch.runtime.layers.labels import counted_labels
from caffe2torch.runtime.losses import as_float_pair, reduce_costs, with_gradient_of


class AttentionLoss(nn.Module):
    """Class-balanced cross-entropy, times `beta ** error ** gamma` at each pixel.

    The gradient is the one that trained DOOBNet, which at edges is not the derivative.
    """

    def __init__(
        self,
        ignore: tuple[int, ...] = (),
        normalization: str = "batch_size",
        beta: float = 4.0,
        gamma: float = 0.5,
    ) -> None:
        super().__init__()
        self.ignore, self.normalization = ignore, normalization
        self.beta, self.gamma = beta, gamma

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        batch = logits.shape[0]
        x, target = as_float_pair(logits.reshape(batch, -1), target.reshape(batch, -1))
        with torch.no_grad():
            edge, counted = (
                target.long() == 1,
                counted_labels(target.long(), self.ignore),
            )
            share = (counted & ~edge).sum() / counted.sum().clamp(min=1)
            p = x.sigmoid()
            error = torch.where(edge, 1 - p, p).clamp(min=1e-8)
            weight = torch.where(edge, share, 1 - share) * self.beta**error**self.gamma
            costs = F.binary_cross_entropy_with_logits(x, target, reduction="none")
            stress = math.log(self.beta) * self.gamma * error ** (self.gamma - 1)
            slope = weight * p * torch.where(edge, p - 1, (1 - p) * costs * stress + 1)
        costs = with_gradient_of((weight * costs).abs(), slope * x)
        return reduce_costs(costs, counted, self.normalization)


class OrientationLoss(nn.Module):
    """The smooth L1 loss of angles under a mask, divided by the batch size.

    A prediction beyond pi, on its target's side, is compared with minus the target.
    """

    def __init__(self, sigma: float = 1.0) -> None:
        super().__init__()
        self.smooth_l1 = SmoothL1Loss(sigma)

    def forward(self, x: Tensor, angles: Tensor, mask: Tensor) -> Tensor:
        x, angles = as_float_pair(x, angles.detach())
        beyond = x * angles.sign() > math.pi
        loss: Tensor = self.smooth_l1(x, angles.where(~beyond, -angles), mask.detach())
        return loss

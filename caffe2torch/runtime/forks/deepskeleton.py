"""DeepSkeleton."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.losses import (
    as_float_pair,
    reduce_costs,
    scores_by_class,
    with_gradient_of,
)


def scale_classes(scales: Tensor) -> Tensor:
    """1 to 4 for scales from 1, 12, 36 and 80 up to 200, and else 0."""
    passed = scales[..., None] >= scales.new_tensor([1, 12, 36, 80, 200])
    return (passed.sum(-1) % 5).to(scales.dtype)


def scale_targets(scales: Tensor, field: int) -> tuple[Tensor, Tensor]:
    """Scales below `field` as -1..1, with 0 for the rest; and 1 where they are."""
    inside = (scales < field) & (scales.abs() > 1e-4)
    targets = (2 * scales.detach() / field - 1).where(inside, 0)
    return targets, inside.to(targets.dtype)


class BalancedSoftmaxLoss(nn.Module):
    """Cross-entropy in which class 0 and the rest each count by the other's share.

    A label beyond the classes counts as 0. As in the fork, an image's gradient takes
    the shares of the images up to it, with their ignored labels.
    """

    def __init__(
        self,
        ignore_index: int | None = None,
        normalization: str = "valid",
        dim: int = 1,
    ) -> None:
        super().__init__()
        self.ignore_index, self.normalization = ignore_index, normalization
        self.dim = dim

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        scores, labels = scores_by_class(logits, target, self.dim)
        labels = labels.where(labels < scores.shape[1], 0)
        ignored = -(2**62) if self.ignore_index is None else self.ignore_index
        counted, positive = labels != ignored, labels != 0
        costs = F.cross_entropy(scores, labels, ignore_index=ignored, reduction="none")
        share = (positive & counted).sum() / counted.sum().clamp(min=1)
        seen = torch.ones_like(labels).sum(1, keepdim=True).cumsum(0)
        so_far = positive.sum(1, keepdim=True).cumsum(0) / seen
        value = costs.clamp(max=87.336544) * torch.where(positive, 1 - share, share)
        trained = costs * torch.where(positive, 1 - so_far, so_far)
        costs = with_gradient_of(value, trained)
        return reduce_costs(costs, counted, self.normalization)


class SkeletonSigmoidLoss(nn.Module):
    """Binary cross-entropy, balanced in each image, with every label but 0 taken as 1.

    As in the fork, the gradient takes the labels as they are.
    """

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        batch = logits.shape[0]
        x, target = as_float_pair(logits.reshape(batch, -1), target.reshape(batch, -1))
        flags = (target != 0).to(x.dtype)
        weight = (flags - flags.mean(1, keepdim=True)).abs()
        value = F.binary_cross_entropy_with_logits(x, flags, weight, reduction="sum")
        trained = (weight * (F.softplus(x) - x * target)).sum()
        return with_gradient_of(value, trained) / batch

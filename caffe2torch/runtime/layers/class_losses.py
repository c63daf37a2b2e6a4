"""Loss layers whose target is one class number for each position."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.labels import checked_labels, counted_labels
from caffe2torch.runtime.losses import (
    reduce_costs,
    scores_by_class,
    with_gradient_of,
)


def floored_log(probabilities: Tensor) -> Tensor:
    """The logarithm of at least 1e-20. Below that floor, the gradient stays."""
    wide = torch.promote_types(probabilities.dtype, torch.float32)
    floored = probabilities.detach().to(wide).clamp(min=1e-20)
    return with_gradient_of(floored.log(), probabilities / floored)


class MultinomialLoss(nn.Module):
    """The batch's mean of -log(the label's probability)."""

    def forward(self, probabilities: Tensor, target: Tensor) -> Tensor:
        rows = probabilities.reshape(probabilities.shape[0], -1)
        labels = checked_labels(target.reshape(rows.shape[0]).long(), rows.shape[1])
        return F.nll_loss(floored_log(rows), labels)


class InfogainLoss(nn.Module):
    """Cross-entropy against the label's row of a matrix.

    With `channels` the module holds the matrix; without, `forward` takes it. Without
    `softmax`, the scores are one row of probabilities for each label.
    """

    matrix: Tensor

    def __init__(
        self,
        channels: int | None = None,
        ignore: tuple[int, ...] = (),
        normalization: str = "valid",
        dim: int = 1,
        softmax: bool = True,
    ) -> None:
        super().__init__()
        self.ignore, self.normalization = ignore, normalization
        self.dim, self.softmax = dim, softmax
        self.register_buffer("matrix", torch.eye(channels) if channels else None)

    def forward(
        self, scores: Tensor, target: Tensor, matrix: Tensor | None = None
    ) -> Tensor:
        if self.softmax:
            logs = scores.log_softmax(self.dim)
            logs = with_gradient_of(logs.clamp(min=math.log(1e-20)), logs)
        else:
            logs = floored_log(scores.reshape(scores.shape[0], -1))
        logs, labels = scores_by_class(logs, target, self.dim)
        classes, counted = logs.shape[1], counted_labels(labels, self.ignore)
        rows = (self.matrix if matrix is None else matrix).reshape(classes, classes)
        gains = rows[checked_labels(labels * counted, classes)]
        return reduce_costs(-(gains * logs.mT).sum(2), counted, self.normalization)


class HingeLoss(nn.Module):
    """One-against-all hinge loss, summed over classes and averaged over the batch."""

    def __init__(self, squared: bool = False) -> None:
        super().__init__()
        self.squared = squared

    def forward(self, scores: Tensor, target: Tensor) -> Tensor:
        rows = scores.reshape(scores.shape[0], -1)
        labels = checked_labels(target.reshape(rows.shape[0]).long(), rows.shape[1])
        signs = 2 * F.one_hot(labels, rows.shape[1]) - 1
        costs = (1 - signs * rows).relu()
        return (costs.square() if self.squared else costs).sum(1).mean()

"""Loss layers that compare two tensors, element by element and never broadcast."""

import torch
from torch import Tensor, nn

from caffe2torch.runtime.losses import as_float_pair, with_gradient_of


def row_differences(a: Tensor, b: Tensor) -> Tensor:
    """`a - b`, with one row for each item of the batch."""
    return torch.sub(
        *as_float_pair(a.reshape(a.shape[0], -1), b.reshape(b.shape[0], -1))
    )


class EuclideanLoss(nn.Module):
    """Half the sum of squared differences, divided by the batch size."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return row_differences(a, b).square().sum() / (2 * a.shape[0])


class ContrastiveLoss(nn.Module):
    """Pulls similar pairs together, and pushes the others `margin` apart.

    With `legacy`, the margin applies to the squared distance.
    """

    def __init__(self, margin: float = 1.0, legacy: bool = False) -> None:
        super().__init__()
        self.margin, self.legacy = margin, legacy

    def forward(self, a: Tensor, b: Tensor, similar: Tensor) -> Tensor:
        squares = row_differences(a, b).square().sum(1)
        if self.legacy:
            apart = (self.margin - squares).relu()
        else:
            # Caffe's gradient adds 1e-4 to the distance, which keeps it finite at 0.
            distance = squares.detach().sqrt()
            gap = (self.margin - distance).relu()
            apart = with_gradient_of(gap.square(), -gap / (distance + 1e-4) * squares)
        return squares.where(similar.reshape(a.shape[0]).long() != 0, apart).mean() / 2

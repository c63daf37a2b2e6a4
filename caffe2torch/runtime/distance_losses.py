"""Loss layers that compare two tensors, element by element and never broadcast."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.losses import as_float_pair, with_gradient_of


def row_differences(a: Tensor, b: Tensor) -> Tensor:
    """`a - b`, with one row for each item of the batch."""
    return torch.sub(*as_float_pair(a.reshape(len(a), -1), b.reshape(len(b), -1)))


class EuclideanLoss(nn.Module):
    """Half the sum of squared differences, divided by the batch size."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return row_differences(a, b).square().sum() / (2 * len(a))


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
        return squares.where(similar.reshape(len(a)).long() != 0, apart).mean() / 2


class SmoothL1Loss(nn.Module):
    """The Huber loss of box regression: quadratic within 1 / sigma**2, then linear.

    `inside` weights the differences and `outside` the costs. The sum is divided by the
    "batch_size", by the "positions" (the values of one channel), or by a number.
    """

    def __init__(self, sigma: float = 1.0, divisor: str | float = "batch_size") -> None:
        super().__init__()
        self.beta, self.divisor = 1 / sigma**2, divisor

    def forward(
        self,
        a: Tensor,
        b: Tensor,
        inside: Tensor | None = None,
        outside: Tensor | None = None,
    ) -> Tensor:
        x = row_differences(a, b)
        if inside is not None:
            x = x * inside.reshape_as(x)
        x = F.smooth_l1_loss(x, torch.zeros_like(x), reduction="none", beta=self.beta)
        if outside is not None:
            x = x * outside.reshape_as(x)
        if isinstance(self.divisor, str):
            count = len(a) if self.divisor == "batch_size" else a[:, 0].numel()
            return x.sum() / count
        return x.sum() / self.divisor

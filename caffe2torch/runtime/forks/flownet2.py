"""FlowNet 2."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Correlation(nn.Module):
    """A cost volume: the mean of `a * b` for each shift of `b`, row by row.

    Shifts are `step` apart. The mean is over the channels and a square patch. With
    `subtract`, the absolute difference takes the place of the product.
    """

    def __init__(
        self,
        max_displacement: int,
        padding: int = 0,
        kernel_size: int = 1,
        stride: int = 1,
        step: int = 1,
        subtract: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.subtract = kernel_size, stride, subtract
        reach = max_displacement // step * step
        self.rows = self.columns = list(range(-reach, reach + 1, step))
        self.margins = [padding - max_displacement] * 4

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        left, right, top, bottom = self.margins
        up, down, back, on = (
            -self.rows[0],
            self.rows[-1],
            -self.columns[0],
            self.columns[-1],
        )
        a = F.pad(a, self.margins)
        b = F.pad(b, [left + back, right + on, top + up, bottom + down])
        costs = []
        for y in self.rows:
            for x in self.columns:
                shifted = b.narrow(2, up + y, a.shape[2]).narrow(
                    3, back + x, a.shape[3]
                )
                cost = (a - shifted).abs() if self.subtract else a * shifted
                costs.append(cost.mean(1))
        return F.avg_pool2d(torch.stack(costs, 1), self.kernel_size, self.stride)


class Correlation1D(Correlation):
    """Shifts along the rows only: both ways, right (1), or left (-1) without 0."""

    def __init__(
        self,
        max_displacement: int,
        padding: int = 0,
        kernel_size: int = 1,
        stride: int = 1,
        step: int = 1,
        subtract: bool = False,
        direction: int = 0,
    ) -> None:
        super().__init__(max_displacement, padding, kernel_size, stride, step, subtract)
        self.rows, self.margins = [0], [*self.margins[:2], 0, 0]
        if direction > 0:
            self.columns = [x for x in self.columns if x >= 0]
        elif direction < 0:
            self.columns = [x - step for x in self.columns if x <= 0]

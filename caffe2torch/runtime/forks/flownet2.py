"""FlowNet 2."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.precision import widened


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


def float_range(count: int, like: Tensor) -> Tensor:
    """Positions are float32 whatever the map's type, as they are in Caffe."""
    return torch.arange(count, dtype=torch.float32, device=like.device)


def pixel_grid(like: Tensor) -> Tensor:
    """Each pixel's x and y, as two channels in float32."""
    columns, rows = (float_range(like.shape[axis], like) for axis in (3, 2))
    grid = torch.stack(torch.meshgrid(columns, rows, indexing="xy"))
    return grid.expand(like.shape[0], -1, -1, -1)


def sample_pixels(x: Tensor, positions: Tensor, padding: str = "zeros") -> Tensor:
    """Bilinear samples at positions in pixels: two channels, x and y."""
    maps = widened(x)
    across, down = (2 * positions.to(maps.dtype) + 1).unbind(1)
    grid = torch.stack([across / x.shape[3], down / x.shape[2]], 3) - 1
    return F.grid_sample(maps, grid, "bilinear", padding, False).to(x.dtype)


def sample_inside(
    x: Tensor, positions: Tensor, fill: float = 0.0, to_edge: bool = True
) -> Tensor:
    """The same, but `fill` outside. `to_edge` gives the last pixels a width of one."""
    across, down = positions.chunk(2, 1)
    if to_edge:
        inside = (across < x.shape[3]) & (down < x.shape[2])
    else:
        inside = (across <= x.shape[3] - 1) & (down <= x.shape[2] - 1)
    inside = inside & (across >= 0) & (down >= 0)
    return torch.where(inside, sample_pixels(x, positions, "border"), fill)


class FlowWarp(nn.Module):
    """Each pixel takes the value at which its flow (x, y) points, or 0 outside."""

    def __init__(self, to_edge: bool = True, nan_outside: bool = False) -> None:
        super().__init__()
        self.to_edge, self.fill = to_edge, math.nan if nan_outside else 0.0

    def forward(self, x: Tensor, flow: Tensor) -> Tensor:
        return sample_inside(x, pixel_grid(x) + flow, self.fill, self.to_edge)


class ChannelNorm(nn.Module):
    """Each pixel's length over the channels. Where that is 0, so is its gradient."""

    def forward(self, x: Tensor) -> Tensor:
        # Many times faster than `vector_norm` along this axis.
        squares = widened(x).square().sum(1, keepdim=True)
        zero = squares == 0
        return squares.masked_fill(zero, 1).sqrt().masked_fill(zero, 0).to(x.dtype)

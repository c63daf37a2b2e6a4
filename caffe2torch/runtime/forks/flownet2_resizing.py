"""FlowNet 2's layers that resize a map, or prepare an input."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.forks.faster_rcnn import round_half_away
from caffe2torch.runtime.forks.flownet2 import float_range


def filter_axis(
    x: Tensor, axis: int, points: Tensor, width: float = 1.0, cubic: bool = False
) -> Tensor:
    """Averages about `points`, under a triangle or Keys' cubic `width` times as wide.

    Only pixels inside the map count.
    """
    reach = math.ceil(width * (2 if cubic else 1))
    taps = points.floor()[:, None] + torch.arange(1 - reach, 1 + reach, device=x.device)
    t = (taps - points[:, None]).abs() / width
    weights = (1 - t).relu()
    if cubic:
        inner, outer = t * t * (1.5 * t - 2.5) + 1, t * (t * (2.5 - 0.5 * t) - 4) + 2
        weights = torch.where(t <= 1, inner, outer * (t < 2))
    inside = taps.clamp(0, x.shape[axis] - 1)
    weights = weights * (taps == inside)
    total = weights.sum(1, keepdim=True)
    weights = torch.where(total == 0, 0, weights / total).to(x.dtype)
    values = torch.unflatten(
        x.index_select(axis, inside.long().flatten()), axis, taps.shape
    )
    return (values * (weights[..., None] if axis == 2 else weights)).sum(axis + 1)


class Resample(nn.Module):
    """Resizes to `size`, or to that of a second map.

    Unlike in `F.interpolate`, each axis is offset by half of the other's factor.
    """

    def __init__(
        self,
        size: tuple[int, int] | None = None,
        mode: str = "linear",
        antialias: bool = True,
    ) -> None:
        super().__init__()
        self.size, self.mode, self.antialias = size, mode, antialias

    def forward(self, x: Tensor, *like: Tensor) -> Tensor:
        size = self.size or like[0].shape[2:]
        factors = [x.shape[2] / size[0], x.shape[3] / size[1]]
        smooth = self.antialias and max(factors) > 1
        for at, factor in enumerate(factors):
            points = float_range(size[at], x) * factor + factors[1 - at] / 2 - 0.5
            if self.mode == "nearest":
                x = x.index_select(2 + at, round_half_away(points).long())
            else:
                width = factor if smooth else 1
                x = filter_axis(x, 2 + at, points, width, self.mode == "cubic")
        return x


class Downsample(nn.Module):
    """Shrinks to `size`, or to that of a second map, by averages with aligned corners.

    NaN is left out, unless it has more than a third of the weight.
    """

    def __init__(self, size: tuple[int, int] | None = None) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor, *like: Tensor) -> Tensor:
        missing = x.isnan()
        both = torch.cat([x.masked_fill(missing, 0), missing.to(x.dtype)], 1)
        for axis, count in enumerate(self.size or like[0].shape[2:], 2):
            if count != x.shape[axis]:
                points = float_range(count, x) / (count - 1) * (x.shape[axis] - 1)
                both = filter_axis(
                    both, axis, points, (x.shape[axis] - 1) / (count - 1)
                )
        total, share = both.chunk(2, 1)
        known = (1 - share).clamp(min=0.5)
        return (total / known).masked_fill(2 * share > known, math.nan)


class Accum(nn.Module):
    """Concatenates maps at the largest height and width among them.

    `size`, or the next `multiple`, is taken instead if it is larger on both axes. With
    `reference`, the last map only gives the size.
    """

    def __init__(
        self, size: tuple[int, int] = (0, 0), multiple: int = 0, reference: bool = False
    ) -> None:
        super().__init__()
        self.size, self.multiple, self.reference = size, multiple, reference

    def forward(self, *maps: Tensor) -> Tensor:
        if self.reference:
            maps, size = maps[:-1], list(maps[-1].shape[2:])
        else:
            size = [max(x.shape[axis] for x in maps) for axis in (2, 3)]
            wish = (
                [n + -n % self.multiple for n in size] if self.multiple else self.size
            )
            if wish[0] > size[0] and wish[1] > size[1]:
                size = list(wish)
        resized = [
            F.interpolate(x, size, mode="bilinear", align_corners=True) for x in maps
        ]
        return torch.cat(resized, 1)


class ResampledCrop(nn.Module):
    """A bilinear crop about the centre, which stays 0.05 short of the last pixels."""

    def __init__(self, size: tuple[int, int]) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] < self.size[0] or x.shape[3] < self.size[1]:
            raise ValueError(f"The input must be at least {self.size}, to be cropped.")
        for axis, count in enumerate(self.size, 2):
            points = float_range(count, x) + (x.shape[axis] - count) / 2
            x = filter_axis(x, axis, points.clamp(max=x.shape[axis] - 1.05))
        return x


class SubtractMean(nn.Module):
    """Subtracts a mean image, or at any other size its mean of each channel."""

    mean: Tensor

    def __init__(self, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape))

    def forward(self, x: Tensor) -> Tensor:
        if self.mean.numel() > len(self.mean) and self.mean.shape == x.shape[1:]:
            return x - self.mean
        return x - self.mean.mean((1, 2), keepdim=True)

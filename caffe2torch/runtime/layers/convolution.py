"""Convolutions that torch's own modules do not cover."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def pad_axes(x: Tensor, margins: list[tuple[int, int]], fill: float = 0.0) -> Tensor:
    """Pad the last axes before and after. A negative margin cuts."""
    return F.pad(x, [n for pair in reversed(margins) for n in pair], value=fill)


class PadToFit(nn.Module):
    """Adds zeros at the end of any axis that is shorter than `size`."""

    def __init__(self, size: tuple[int, ...]) -> None:
        super().__init__()
        self.size = size

    def forward(self, x: Tensor) -> Tensor:
        sides = zip(x.shape[2:], self.size, strict=True)
        return pad_axes(x, [(0, max(least - n, 0)) for n, least in sides])


class Im2col(nn.Module):
    """Lays each window's values out as channels, for any number of spatial axes."""

    def __init__(
        self,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...],
        dilation: tuple[int, ...],
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, stride
        self.padding, self.dilation = padding, dilation

    def forward(self, x: Tensor) -> Tensor:
        x = pad_axes(x, [(pad, pad) for pad in self.padding])
        for axis, kernel in enumerate(self.kernel_size):
            gap = self.dilation[axis]
            x = x.unfold(2 + axis, gap * (kernel - 1) + 1, self.stride[axis])
            x = x[..., ::gap].movedim(-1, 2).flatten(1, 2)
        return x


class ConvNd(nn.Module):
    """Convolution, or its transpose, over any number of spatial axes."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: tuple[int, ...],
        dilation: tuple[int, ...],
        groups: int = 1,
        bias: bool = True,
        transposed: bool = False,
    ) -> None:
        super().__init__()
        self.stride, self.groups, self.transposed = stride, groups, transposed
        shape = (out_channels, in_channels // groups, *kernel_size)
        if transposed:
            # It equals a convolution with mirrored filters, over the input spaced out.
            shape = (in_channels, out_channels // groups, *kernel_size)
            axes = zip(kernel_size, padding, dilation, strict=True)
            padding = tuple(gap * (kernel - 1) - pad for kernel, pad, gap in axes)
            stride = (1,) * len(stride)
        self.columns = Im2col(kernel_size, stride, padding, dilation)
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(shape)))
        self.bias = nn.Parameter(torch.zeros(out_channels)) if bias else None

    def spaced_out(self, x: Tensor) -> Tensor:
        sides = zip(x.shape[2:], self.stride, strict=True)
        spaced = x.new_zeros(*x.shape[:2], *((n - 1) * step + 1 for n, step in sides))
        spaced[tuple(slice(None, None, step) for step in (1, 1, *self.stride))] = x
        return spaced

    def forward(self, x: Tensor) -> Tensor:
        filters: Tensor = self.weight
        if self.transposed:
            x, filters = self.spaced_out(x), filters.flip(list(range(2, x.dim())))
            filters = torch.unflatten(filters, 0, (self.groups, -1))
            filters = filters.transpose(1, 2).flatten(0, 1)
        columns = self.columns(x)
        rows = columns.reshape(*columns.shape[:2], -1)
        y = F.conv1d(rows, filters.flatten(1)[..., None], self.bias, groups=self.groups)
        return y.reshape(*y.shape[:2], *columns.shape[2:])

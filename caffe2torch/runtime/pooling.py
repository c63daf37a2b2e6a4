"""Pooling where torch's own modules differ from Caffe."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class PaddedPool(nn.Module):
    """Caffe's windows: the pad may be nearly a kernel, and the last may be empty."""

    def __init__(
        self,
        kernel_size: tuple[int, int],
        stride: tuple[int, int],
        padding: tuple[int, int] = (0, 0),
        ceil_mode: bool = True,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, stride
        self.padding, self.ceil_mode = padding, ceil_mode

    def margins(self, x: Tensor) -> list[int]:
        """What `F.pad` must add, or cut, so that exactly Caffe's windows fit."""
        margins = []
        for axis in (1, 0):
            n, pad = x.shape[2 + axis], self.padding[axis]
            kernel, stride = self.kernel_size[axis], self.stride[axis]
            span = n + 2 * pad - kernel + (stride - 1 if self.ceil_mode else 0)
            last = span // stride * stride
            if any(self.padding) and last >= n + pad:
                last -= stride
            margins += [pad, last + kernel - n - pad]
        return margins


class MaxPool(PaddedPool):
    """Max pooling in which an empty window gives the lowest float."""

    def forward(self, x: Tensor) -> Tensor:
        padded = F.pad(x, self.margins(x), value=torch.finfo(x.dtype).min)
        return F.max_pool2d(padded, self.kernel_size, self.stride)


class AvgPool(PaddedPool):
    """Average pooling that divides by the window's overlap with the padded input."""

    def forward(self, x: Tensor) -> Tensor:
        means = F.avg_pool2d(F.pad(x, self.margins(x)), self.kernel_size, self.stride)
        shares = []
        for axis, kernel in enumerate(self.kernel_size):
            starts = torch.arange(means.shape[2 + axis], device=x.device)
            room = (
                x.shape[2 + axis] + 2 * self.padding[axis] - starts * self.stride[axis]
            )
            shares.append(room.clamp(max=kernel).to(means.dtype) / kernel)
        return means / torch.outer(*shares)


class ScaledAvgPool(nn.Module):
    """Averages bins of `kernel_size` on a map of `size`, in proportion on others."""

    def __init__(self, kernel_size: tuple[int, int], size: tuple[int, int]) -> None:
        super().__init__()
        self.kernel_size, self.size = kernel_size, size

    def forward(self, x: Tensor) -> Tensor:
        sides = zip(x.shape[2:], self.kernel_size, self.size, strict=True)
        height, width = ((n * kernel + size - 1) // size for n, kernel, size in sides)
        return F.avg_pool2d(x, (height, width), ceil_mode=True)

"""Pooling whose weights come from a second input."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class LocalAttentionPool(nn.Module):
    """Sums the window around each pixel. `attention` has a channel for each tap."""

    def __init__(
        self, kernel_size: int, stride: int = 1, padding: int = 0, dilation: int = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, stride
        self.padding, self.dilation = padding, dilation

    def forward(self, x: Tensor, attention: Tensor) -> Tensor:
        x = F.pad(x, [self.padding] * 4)
        height, width = attention.shape[2:]
        # Tap by tap, since unfolding would copy the map kernel_size ** 2 times.
        y = x.new_zeros(*x.shape[:2], height, width)
        for tap, weights in enumerate(torch.split(attention, 1, dim=1)):
            top, left = (n * self.dilation for n in divmod(tap, self.kernel_size))
            seen = x[..., top :: self.stride, left :: self.stride]
            y = y.addcmul(seen[..., :height, :width], weights)
        return y


class GlobalAttentionPool(nn.Module):
    """Sums a grid of points over the whole map. `attention` has a channel for each."""

    def __init__(self, padding: int = 0, dilation: int = 1) -> None:
        super().__init__()
        self.padding, self.dilation = padding, dilation

    def forward(self, x: Tensor, attention: Tensor) -> Tensor:
        grid = F.pad(x, [self.padding] * 4)[..., :: self.dilation, :: self.dilation]
        return torch.einsum("nct,nthw->nchw", grid.flatten(2), attention)

"""NormFace."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.precision import widened


def pixel_lengths(x: Tensor, order: int) -> Tensor:
    """The L1 or L2 norm over the channels, kept away from zero."""
    powers = widened(x).abs() if order == 1 else widened(x).square()
    total = powers.sum(dim=1, keepdim=True) + 1e-6
    return (total if order == 1 else total.sqrt()).to(x.dtype)


class UnitLength(nn.Module):
    """Divides each pixel by its L1 or L2 norm."""

    def __init__(self, order: int = 2) -> None:
        super().__init__()
        self.order = order

    def forward(self, x: Tensor) -> Tensor:
        return x / pixel_lengths(x, self.order)


class UnitRowLinear(nn.Linear):
    """Scales its weight's rows to unit length first.

    As in Caffe, training rescales the stored rows, and no gradient goes through that.
    """

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight / pixel_lengths(self.weight.detach(), 2)
        if self.training:
            self.weight.data.copy_(weight.detach())
        return F.linear(x, self.weight if self.training else weight, self.bias)


class LocallyConnected(nn.Module):
    """A convolution with other filters at each position of an output of `size`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        size: tuple[int, int],
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        taps = in_channels * kernel_size**2
        self.weight = nn.Parameter(torch.randn(out_channels, taps, *size) * taps**-0.5)
        self.bias = nn.Parameter(torch.zeros(out_channels, *size)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        spare = 2 * self.padding - self.kernel_size
        size = tuple((n + spare) // self.stride + 1 for n in x.shape[2:])
        if size != self.weight.shape[2:]:
            raise ValueError(
                f"The weights are for {tuple(self.weight.shape[2:])} positions, not "
                f"{size}. Give the input the size that the net declares."
            )
        windows = F.unfold(x, self.kernel_size, 1, self.padding, self.stride)
        y = torch.einsum("nkp,mkp->nmp", windows, self.weight.flatten(2))
        y = torch.unflatten(y, 2, size)
        return y if self.bias is None else y + self.bias

"""Pooling where torch's own modules differ from Caffe."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.convolution import pad_axes
from caffe2torch.runtime.layers.precision import widened

Sides = tuple[int, ...]


def is_traced(*sizes: int) -> bool:
    """Whether a size is left free in an export, whose kernels must be constants."""
    return not all(isinstance(size, int) for size in sizes)


def pool_tiles(x: Tensor, kernel: Sides, largest: bool) -> Tensor:
    """The mean or maximum of each whole tile, for a kernel that is traced."""
    for axis, side in enumerate(kernel, 2):
        starts = torch.arange(x.shape[axis] // side, device=x.device) * side
        places = starts[:, None] + torch.arange(side, device=x.device)
        tiles = x.movedim(axis, -1)[..., places]
        x = (tiles.amax(-1) if largest else tiles.mean(-1)).movedim(-1, axis)
    return x


class PaddedPool(nn.Module):
    """Caffe's windows: the pad may be nearly a kernel, and the last may be empty.

    `extra` adds windows at the end of each axis. With `bins`, each input's size sets
    the windows, and `pad_up` rounds their pad up rather than down. `keep_last` keeps a
    last window that starts in the pad, as C3D does.
    """

    def __init__(
        self,
        kernel_size: Sides = (),
        stride: Sides = (),
        padding: Sides = (0, 0),
        ceil_mode: bool = True,
        extra: int = 0,
        bins: Sides = (),
        pad_up: bool = False,
        keep_last: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.ceil_mode, self.extra = ceil_mode, extra
        self.bins, self.pad_up, self.keep_last = bins, pad_up, keep_last

    def windows(self, x: Tensor) -> tuple[Sides, Sides, Sides]:
        """Kernel, stride and pad."""
        if not self.bins:
            return self.kernel_size, self.stride, self.padding
        sides = list(zip(x.shape[2:], self.bins, strict=True))
        kernel = tuple((n + bins - 1) // bins for n, bins in sides)
        return kernel, kernel, tuple((-n % b + self.pad_up) // 2 for n, b in sides)

    def fit(self, x: Tensor, fill: float = 0.0) -> Tensor:
        """`x`, padded or cut so that it holds exactly Caffe's windows."""
        kernels, strides, pads = self.windows(x)
        drop_last = (self.bins or any(pads)) and not self.keep_last
        margins = []
        for n, kernel, stride, pad in zip(
            x.shape[2:], kernels, strides, pads, strict=True
        ):
            span = n + 2 * pad - kernel + (stride - 1 if self.ceil_mode else 0)
            last = (span // stride + self.extra) * stride
            if drop_last:  # written without a test, which a trace would freeze
                last -= stride * min(last // (n + pad), 1)
            margins.append((pad, last + kernel - n - pad))
        return pad_axes(x, margins, fill)


class MaxPool(PaddedPool):
    """Max pooling in which an empty window gives the lowest float."""

    def forward(self, x: Tensor) -> Tensor:
        kernel, stride, _ = self.windows(x)
        x = self.fit(x, torch.finfo(x.dtype).min)
        if is_traced(*kernel):
            return pool_tiles(x, kernel, largest=True)
        y: Tensor = (F.max_pool2d if x.dim() == 4 else F.max_pool3d)(x, kernel, stride)
        return y


class MaxPoolWithMask(PaddedPool):
    """Max pooling that also gives each maximum's place in the flattened map."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        kernel, stride, pads = self.windows(x)
        lowest = torch.finfo(x.dtype).min
        padded = self.fit(x, lowest)
        pool = F.max_pool2d if x.dim() == 4 else F.max_pool3d
        y, places = pool(padded, kernel, stride, return_indices=True)
        mask, step = torch.zeros_like(places), 1
        for axis in range(-1, 1 - x.dim(), -1):
            rest = places // padded.shape[axis]  # `%` of a free size does not export
            mask += (places - rest * padded.shape[axis] - pads[axis]) * step
            places, step = rest, step * x.shape[axis]
        mask = torch.where(y > lowest, mask, -1)
        # Half precision cannot count the pixels of a map.
        return y, mask.to(torch.promote_types(x.dtype, torch.float32))


class AvgPool(PaddedPool):
    """Average pooling that divides by the window's overlap with the padded input."""

    def forward(self, x: Tensor) -> Tensor:
        kernels, strides, pads = self.windows(x)
        if is_traced(*kernels):
            y = pool_tiles(self.fit(x), kernels, largest=False)
        elif x.dim() == 4:
            y = F.avg_pool2d(self.fit(x), kernels, strides)
        else:  # which on a CPU lacks half precision
            y = F.avg_pool3d(widened(self.fit(x)), kernels, strides).to(x.dtype)
        for axis, kernel in enumerate(kernels):
            starts = torch.arange(y.shape[2 + axis], device=x.device) * strides[axis]
            room = (x.shape[2 + axis] + 2 * pads[axis] - starts).clamp(max=kernel)
            shares = room.to(y.dtype) / kernel
            y = y / shares.reshape(-1, *[1] * (x.dim() - 3 - axis))
        return y


class StochasticPool(PaddedPool):
    """In `eval()`, the mean of a window's values, each weighted by itself.

    In `train()`, one value that is drawn by those weights. None may be negative.
    """

    def draws(self) -> bool:
        return self.training

    def forward(self, x: Tensor) -> Tensor:
        kernel, stride, _ = self.windows(x)
        x = self.fit(x).unfold(2, kernel[0], stride[0]).unfold(3, kernel[1], stride[1])
        values = widened(x).flatten(4)
        total = values.sum(-1)
        if not self.draws():
            positive = total > 0
            mean = values.square().sum(-1) * positive / total.where(positive, 1)
            return mean.to(x.dtype)
        reached = values.cumsum(-1) >= (total * torch.rand_like(total))[..., None]
        drawn = reached.byte().argmax(-1, keepdim=True)
        return values.gather(-1, drawn)[..., 0].to(x.dtype)


class WeightedPool(StochasticPool):
    """Stochastic pooling that stays in its test phase."""

    def draws(self) -> bool:
        return False


class SampledPool(StochasticPool):
    """Stochastic pooling that stays in its training phase."""

    def draws(self) -> bool:
        return True


class ScaledAvgPool(nn.Module):
    """Averages bins of `kernel_size` on a map of `size`, in proportion on others."""

    def __init__(self, kernel_size: tuple[int, int], size: tuple[int, int]) -> None:
        super().__init__()
        self.kernel_size, self.size = kernel_size, size

    def forward(self, x: Tensor) -> Tensor:
        sides = zip(x.shape[2:], self.kernel_size, self.size, strict=True)
        height, width = ((n * kernel + size - 1) // size for n, kernel, size in sides)
        if not is_traced(height, width):
            return F.avg_pool2d(x, (height, width), ceil_mode=True)
        return self.shares(x, 2, height).T @ x @ self.shares(x, 3, width)

    @staticmethod
    def shares(x: Tensor, axis: int, kernel: int) -> Tensor:
        """Each pixel's share in each bin."""
        n = x.shape[axis]
        own = torch.arange(n, device=x.device)[:, None] // kernel
        inside = own == torch.arange((n + kernel - 1) // kernel, device=x.device)
        return inside.to(x.dtype) / inside.sum(0)

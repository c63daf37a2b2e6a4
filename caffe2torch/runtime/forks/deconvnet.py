"""DeconvNet's unpooling, on which SegNet's and ParseNet's build."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.convolution import pad_axes

Pair = tuple[int, int]


class MaskUnpool(nn.Module):
    """Puts each value at its place in a pooling mask, among zeros.

    The output has `size`, or else n * stride + extra pixels for n.
    """

    def __init__(
        self, stride: Pair = (2, 2), extra: Pair = (0, 0), size: Pair | None = None
    ) -> None:
        super().__init__()
        self.stride, self.extra, self.size = stride, extra, size

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        sides = zip(x.shape[2:], self.stride, self.extra, strict=True)
        height, width = self.size or [n * step + extra for n, step, extra in sides]
        planes = x.new_zeros(*x.shape[:2], height * width)
        planes.scatter_(2, mask.flatten(2).long(), x.flatten(2))
        return planes.view(*x.shape[:2], height, width)


class WindowUnpool(nn.Module):
    """Gives each pixel a window of the output, one axis after the other.

    The output has `size`, or else `extra` more pixels than the windows span. With a
    second input, the windows are those that tile a map of its size.
    """

    def __init__(
        self,
        kernel_size: Pair = (1, 1),
        stride: Pair = (1, 1),
        padding: Pair = (0, 0),
        extra: Pair = (0, 0),
        size: Pair | None = None,
        per_area: bool = False,
        per_overlap: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.extra, self.size = extra, size
        self.per_area, self.per_overlap = per_area, per_overlap

    def along_rows(
        self, x: Tensor, kernel: int, stride: int, pad: int, size: int
    ) -> Tensor:
        raise NotImplementedError

    def forward(self, x: Tensor, like: Tensor | None = None) -> Tensor:
        for axis in (1, 0):
            n, pad = x.shape[3], self.padding[axis]
            kernel, stride = self.kernel_size[axis], self.stride[axis]
            if like is not None:
                kernel = stride = (like.shape[2 + axis] + n - 1) // n
                pad = (n * kernel - like.shape[2 + axis]) // 2
            size = (n - 1) * stride + kernel - 2 * pad + self.extra[axis]
            size = self.size[axis] if self.size else size
            x = self.along_rows(x, kernel, stride, pad, size).mT
        return x.contiguous()


class PointUnpool(WindowUnpool):
    """Puts each value at the centre of its window, or as near as the map allows."""

    def along_rows(
        self, x: Tensor, kernel: int, stride: int, pad: int, size: int
    ) -> Tensor:
        pixels = torch.arange(x.shape[3], device=x.device)
        centres = (pixels * stride - pad + (kernel - 1) // 2).clamp(0, size - 1)
        # Where several pixels land on one place, the last wins.
        sources = pixels.new_full([size], -1).scatter_reduce(0, centres, pixels, "amax")
        return x[..., sources].where(sources >= 0, 0)


class SpreadUnpool(WindowUnpool):
    """Adds each value to all of its window.

    `per_area` divides by the window's area, and `per_overlap` by the number of windows
    that cover a pixel.
    """

    def along_rows(
        self, x: Tensor, kernel: int, stride: int, pad: int, size: int
    ) -> Tensor:
        def spread(rows: Tensor) -> Tensor:
            ones = rows.new_ones(1, 1, kernel)
            rows = F.conv_transpose1d(rows.reshape(-1, 1, n), ones, stride=stride)
            return pad_axes(rows[:, 0], [(-pad, size + pad - rows.shape[2])])

        n = x.shape[3]
        if self.per_area:
            starts = torch.arange(n, device=x.device) * stride
            x = x / (size + 2 * pad - starts).clamp(1, kernel)
        y = spread(x).reshape(*x.shape[:3], size)
        return y / spread(x.new_ones(n)).clamp(min=1) if self.per_overlap else y

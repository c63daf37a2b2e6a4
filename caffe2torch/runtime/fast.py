"""Modules for optimized models, which are for inference only."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.normalization import LRN
from caffe2torch.runtime.layers.precision import widened


class InferenceModel(nn.Module):
    """A model whose rewritten weights would not train as the original's do."""

    def train(self, mode: bool = True) -> "InferenceModel":
        if mode:
            raise RuntimeError(
                "This model is optimized for inference: its norms are folded into its "
                "weights. To train it, convert it again without --optimize."
            )
        return super().train(mode)


def is_plain_float(x: Tensor) -> bool:
    """Whether `x` is worked on in float32, on a CPU, by torch."""
    if torch.onnx.is_in_onnx_export():  # its runtimes have their own fast kernels
        return False
    return (
        x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    )


class MatrixConv2d(nn.Module):
    """A convolution as one matrix product, which is quicker on a small map.

    There, torch's own spends much of its time rearranging the filters on each call.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        padding: int = 0,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        rows = kernel_size**2 * in_channels
        self.weight = nn.Parameter(torch.empty(rows, out_channels))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        kernel, stride, pad = self.kernel_size, self.stride, self.padding
        if torch.onnx.is_in_onnx_export() or (
            kernel > 1 and x.numel() > 1000 * stride**2 * x.shape[1]  # too many windows
        ):
            weight = self.weight.view(kernel, kernel, x.shape[1], -1)
            return F.conv2d(x, weight.permute(3, 2, 0, 1), self.bias, stride, pad)
        x = x.permute(0, 2, 3, 1)
        if (kernel, stride, pad) != (1, 1, 0):
            x = F.pad(x, (0, 0, pad, pad, pad, pad)) if pad else x
            x = x.unfold(1, kernel, stride).unfold(2, kernel, stride)
            x = x.movedim(3, 5).flatten(3)
        return F.linear(x.contiguous(), self.weight.T, self.bias).permute(0, 3, 1, 2)


class FastConv2d(nn.Module):
    """A convolution that works channels-last, and with `tile` by Winograd's method.

    That makes `tile` outputs of a filter with k taps from tile + k - 1 products, along
    each axis. It is used in float32 on a CPU: half precision is too coarse for it, and
    cuDNN has its own. Its filters are made when weights are loaded.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Any,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
        bias: bool = True,
        tile: int = 0,
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.stride, self.padding, self.dilation = stride, padding, dilation
        self.groups, self.tile, self.prepared = groups, tile, False
        sides = (kernel_size,) * 2 if isinstance(kernel_size, int) else kernel_size
        shape = (out_channels, *sides, in_channels // groups)
        self.weight = nn.Parameter(torch.empty(shape))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        if tile:
            after_loading: Any = self.register_load_state_dict_post_hook
            after_loading(FastConv2d.prepare)

    def prepare(self, _: object = None) -> None:
        """Evaluate the filters at the interpolation points. Call it if they change."""
        kernel = self.weight.shape[1]
        # Of the points tried, these round least.
        points = {
            5: [0, 0.75, -0.75, 2],
            6: [0, 0.625, -0.625, 1.5, -1.5],
            7: [0.25, -0.25, 0.875, -0.875, 2, -2],
        }[self.tile + kernel - 1]

        def powers(count: int) -> Tensor:
            rows = [[point**n for n in range(count)] for point in points]
            at_infinity = [0] * (count - 1) + [1]
            return torch.tensor([*rows, at_infinity], dtype=torch.float64, device="cpu")

        # Not being buffers, these stay float32 on the CPU wherever the model goes.
        weight = self.weight.detach().cpu().float()
        taps = weight.permute(1, 2, 3, 0).reshape(kernel**2, -1)
        filters = torch.kron(powers(kernel), powers(kernel)).float() @ taps
        self.filters = filters.view(-1, self.in_channels, self.out_channels)
        self.spread = powers(len(points) + 1).inverse().T.float().contiguous()
        self.gather = powers(self.tile).T.float().contiguous()
        self.prepared = True

    def forward(self, x: Tensor) -> Tensor:
        pad, dilation = self.padding, self.dilation
        if not (self.prepared and is_plain_float(x)):
            weight = self.weight.permute(0, 3, 1, 2)
            return F.conv2d(
                x, weight, self.bias, self.stride, pad, dilation, self.groups
            )
        step, reach = self.tile * dilation, (self.weight.shape[1] - 1) * dilation
        height, width = (n + 2 * pad - reach for n in x.shape[2:])
        across = (width + step - 1) // step
        # Bands of about 150 tiles keep the products efficient and the memory small.
        band = step * max(1, 150 // (across * dilation**2))
        if torch.compiler.is_compiling():
            band = height  # a compiler would copy the whole result for each band
        y = x.new_empty(len(x), height, width, self.out_channels)
        for image, result in zip(x.permute(0, 2, 3, 1), y, strict=True):
            for top in range(0, height, band):
                down = (min(band, height - top) + step - 1) // step
                below = top + down * step + reach - pad - len(image)
                right = across * step + reach - pad - image.shape[1]
                rows = F.pad(image, (0, 0, pad, right, pad - top, below))
                result[top : top + band] = self.convolve(rows)[: height - top, :width]
        return y.permute(0, 3, 1, 2)

    def convolve(self, x: Tensor) -> Tensor:
        """(rows, columns, channels) that hold whole tiles, without padding."""
        tile, side, dilation = self.tile, len(self.spread), self.dilation
        # A dilated filter is a plain one on each of dilation**2 interleaved maps.
        x = x.reshape(len(x) // dilation, dilation, -1, dilation, x.shape[2])
        tiles = (
            x.unfold(0, side, tile).unfold(2, side, tile).permute(5, 6, 0, 1, 2, 3, 4)
        )
        products = None
        for start in range(0, self.in_channels, 512):
            channels = slice(start, start + 512)
            part, filters = tiles[..., channels], self.filters[:, channels]
            values = self.both_axes(self.spread, part).view(side**2, -1, part.shape[-1])
            if products is None:
                products = values @ filters
            else:
                products.baddbmm_(values, filters)
        assert products is not None
        y = self.both_axes(self.gather, products.view(side, side, -1))
        y = y.view(tile, tile, *tiles.shape[2:6], -1).permute(2, 0, 3, 4, 1, 5, 6)
        y = y.flatten(3, 5).flatten(0, 2)
        return y if self.bias is None else y.add_(self.bias)

    @staticmethod
    def both_axes(matrix: Tensor, x: Tensor) -> Tensor:
        """Apply a matrix to the first two axes."""
        rows = (matrix @ x.reshape(len(x), -1)).view(len(matrix), len(x), -1)
        return torch.bmm(matrix.expand(len(matrix), -1, -1), rows)


class PyramidConv2d(FastConv2d):
    """A convolution over a map and pooled bins, as if they were resized and joined.

    Resizing and convolving are both linear. So each tap of the filter is applied to the
    few bins, and its result is then spread by the resizing matrix, shifted by that tap.
    """

    def __init__(
        self,
        in_channels: int,
        bin_channels: int,
        out_channels: int,
        kernel_size: int,
        dilation: int = 1,
        bias: bool = True,
        tile: int = 0,
    ) -> None:
        padding = kernel_size // 2 * dilation
        super().__init__(
            in_channels, out_channels, kernel_size, 1, padding, dilation, 1, bias, tile
        )
        taps = (bin_channels, kernel_size, kernel_size, out_channels)
        self.bin_weight = nn.Parameter(torch.empty(taps))

    def forward(self, x: Tensor, *levels: Tensor) -> Tensor:
        y = super().forward(x)
        downs, rows, start = [], [], 0
        for bins in levels:
            weight = self.bin_weight[start : start + bins.shape[1]]
            start += bins.shape[1]
            n, _, height, width = bins.shape
            _, side, _, channels = weight.shape
            taps = bins.permute(0, 2, 3, 1) @ weight.flatten(1)
            taps = taps.view(n, height, width, side, side * channels).transpose(2, 3)
            taps = taps.reshape(n, height * side, width * side, channels)
            rows.append(self.spreading(width, y.shape[3], y) @ taps)
            downs.append(self.spreading(height, y.shape[2], y))
        context = torch.cat(downs, dim=1) @ torch.cat(rows, dim=1).flatten(2)
        context = context.view(y.shape[0], *y.shape[2:], y.shape[1])
        return y.add_(context.permute(0, 3, 1, 2))

    def spreading(self, bins: int, size: int, like: Tensor) -> Tensor:
        """For each position, the share of each bin under each tap."""
        taps = torch.arange(self.bin_weight.shape[1], device=like.device)
        pixels = torch.arange(size, device=like.device)[:, None, None]
        pixels = pixels + taps * self.dilation - self.padding
        # In whole numbers, a bin's share falls from `span` at its own place to 0.
        span = pixels.new_full((), size - 1).clamp(min=1)
        places = torch.arange(bins, device=like.device)[:, None] * span
        shares = (span - (pixels * (bins - 1) - places).abs()).clamp(min=0)
        shares = shares * ((pixels >= 0) & (pixels < size))
        return torch.div(shares.flatten(1).to(like.dtype), span)


class FastLRN(LRN):
    """The same values, from whole-tensor steps that suit channels-last memory."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            return super().forward(x)
        dtype, reach = x.dtype, self.size // 2
        x = widened(x).permute(0, 2, 3, 1)
        first, *rest = F.pad(x * x, (reach, reach)).unfold(3, x.shape[3], 1).unbind(3)
        energy = sum(rest, first).mul(self.alpha / self.size).add_(self.k)
        return (x * energy.log_().mul_(-self.beta).exp_()).permute(0, 3, 1, 2).to(dtype)


class FastMish(nn.Module):
    """The same values from one exponential, where torch's CPU kernel takes three."""

    def forward(self, x: Tensor) -> Tensor:
        if not is_plain_float(x):
            return F.mish(x)
        x = x.clamp(min=-40)  # below, the result is under 1e-15 and slows what follows
        e = x.clamp(max=20).exp_()
        square = e.add(2).mul_(e)  # (1 + e)**2 - 1
        return square.div(square + 2).mul_(x)

"""The convolutions of optimized models."""

import math
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.fast import is_eager, is_plain_float, new_map
from caffe2torch.runtime.winograd import (
    WINOGRAD_PART,
    weighted_sums,
    winograd_filters,
    winograd_sums,
)


@cache
def has_onednn() -> bool:
    """Whether torch has oneDNN, and this is a CPU that its kernels are made for."""
    available: Any = torch.backends.mkldnn.is_available
    return available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


@lru_cache(4096)
def onednn_layout(
    shape: tuple[int, ...], window: Any, input_shape: torch.Size, threads: int
) -> bytes:
    """How oneDNN wants filters of this shape, which also depends on the threads.

    Given them in any other layout, it rearranges them on each call, at times slowly.
    """
    ops, blank = torch.ops.mkldnn, torch.empty(shape, dtype=torch.float32, device="cpu")
    packed = ops._reorder_convolution_weight(blank, *window, input_shape)
    return bytes(ops._get_mkldnn_serialized_md(packed).tolist())


def convolve(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    window: Sequence[Any],
    onto: Tensor | None,
    activation: str = "none",
    numbers: Sequence[float] = (),
) -> Tensor:
    """`activation(onto + conv(x), *numbers)`, which may overwrite `onto`.

    `window` is the padding, stride, dilation and groups. If the filters are packed,
    oneDNN does it all in one pass over the result.
    """
    if not filters.is_mkldnn:
        y = F.conv2d(x, filters, bias, window[1], window[0], *window[2:])
        y = y if onto is None else y + onto
        if activation != "none":
            y = getattr(F, activation)(y, *numbers)
        return y
    ops, arguments = torch.ops.mkldnn, (x, filters, bias, *window)
    if onto is None:
        y = ops._convolution_pointwise.default(*arguments, activation, numbers, "")
    else:
        after = None if activation == "none" else activation
        add = ops._convolution_pointwise_.binary
        y = add(onto, *arguments, "add", 1.0, after, numbers, "")
    return cast(Tensor, y)


class FastConv2d(nn.Module):
    """A channels-last convolution, with the sum and the activation that follow it.

    In float32 on an x86 CPU, the first call lays the filters out for oneDNN's
    kernels, which torch would do on every call. With `tile`, it uses Winograd's method
    there: half precision is too coarse for that, and cuDNN has its own.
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
        activation: str = "none",
        numbers: tuple[float, ...] = (),
    ) -> None:
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size, self.stride, self.padding, self.dilation = (
            (n, n) if isinstance(n, int) else n
            for n in (kernel_size, stride, padding, dilation)
        )
        self.groups, self.tile = groups, tile
        self.activation, self.numbers = activation, numbers
        shape = (out_channels, *self.kernel_size, in_channels // groups)
        self.weight = nn.Parameter(torch.empty(shape))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        window, strides = math.prod(self.kernel_size), math.prod(self.stride)
        self.macs_a_value = out_channels * window / strides
        self.packed: Any = None
        after_loading: Any = self.register_load_state_dict_post_hook
        after_loading(FastConv2d.unpack)

    def unpack(self, _: object = None) -> None:
        """Forget the packed filters. Call it after writing to `weight.data`."""
        self.packed = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "packed": None}  # oneDNN's tensors cannot be copied

    def forward(self, x: Tensor, onto: Tensor | None = None) -> Tensor:
        """`onto` is added to the result, and may be overwritten. Not with `tile`."""
        weight, after = self.weight, (self.activation, self.numbers)
        learns = weight.requires_grad or (onto is not None and onto.requires_grad)
        plain = is_plain_float(x) and not (learns and torch.is_grad_enabled())
        packs = plain and is_eager(x) and has_onednn() and type(weight) is nn.Parameter
        if packs and self.tile:
            return self.winograd(x)
        window = (self.padding, self.stride, self.dilation, self.groups)
        if packs and not self.is_tiny(x):
            filters = self.packed_filters(x, window)
        else:
            filters = weight.permute(0, 3, 1, 2)
        return convolve(x, filters, self.bias, window, onto, *after)

    def is_tiny(self, x: Tensor) -> bool:
        """Whether torch's plain kernel is done before oneDNN's would have started."""
        return self.groups == 1 and x.numel() * self.macs_a_value < 400_000

    def filters(self, start: int) -> Tensor:
        """Winograd's come in parts, each for the channels from `start`."""
        weight = self.weight.detach().permute(0, 3, 1, 2)
        if not self.tile:
            return weight
        return winograd_filters(weight[:, start : start + WINOGRAD_PART], self.tile)

    def packed_filters(self, x: Tensor, window: Any, start: int = 0) -> Tensor:
        """They are kept in each layout that an input has asked for."""
        weight, packed = self.weight, self.packed
        state = weight.data_ptr(), weight.is_inference() or weight._version
        if not packed or packed[0] != state:
            # While the weight is held, no other can come to have its address.
            self.packed = packed = state, {}, weight.detach()
        groups, sides = window[3], (1, 1) if self.tile else self.kernel_size
        outputs = self.out_channels * (groups if self.tile else 1)
        shape = (outputs, x.shape[1] // groups, *sides)
        key = start, onednn_layout(shape, window, x.shape, torch.get_num_threads())
        if key not in packed[1]:
            pack = torch.ops.mkldnn._reorder_convolution_weight
            packed[1][key] = pack(self.filters(start), *window, x.shape)
        return cast(Tensor, packed[1][key])

    def winograd(self, x: Tensor) -> Tensor:
        kernel, pad, dilation = self.weight.shape[1], self.padding[0], self.dilation[0]
        step, reach = self.tile * dilation, (kernel - 1) * dilation
        height, width = (n + 2 * pad - reach for n in x.shape[2:])
        if min(height, width) < 1 or x.shape[1] != self.in_channels:
            raise RuntimeError(f"A convolution does not fit its input, {x.shape}.")
        # Even bands of up to 150 tiles keep the products efficient and in the cache.
        across, down = ((n + step - 1) // step for n in (width, height))
        most = max(1, 150 // (across * dilation**2))
        bands = (down + most - 1) // most
        band = (down + bands - 1) // bands * step
        points = (self.tile + kernel - 1) ** 2
        window = ((0, 0), (1, 1), (1, 1), points)
        y = new_map(x, self.out_channels, height, width)
        for at, image in enumerate(x.permute(0, 2, 3, 1)):
            for top in range(0, height, band):
                rows = image[max(top - pad, 0) : top + band + reach - pad]
                result = y[at].permute(1, 2, 0)[top : top + band]
                spread, gather = winograd_sums(
                    (len(rows), len(result), max(pad - top, 0)),
                    (x.shape[3], width, pad),
                    kernel,
                    self.tile,
                    dilation,
                )
                products = None
                for start in range(0, self.in_channels, WINOGRAD_PART):
                    part = rows[..., start : start + WINOGRAD_PART]
                    values = weighted_sums(part.contiguous().flatten(0, 1), spread)
                    values = values.view(1, 1, -1, points * part.shape[2])
                    values = values.permute(0, 3, 1, 2)
                    filters = self.packed_filters(values, window, start)
                    products = convolve(values, filters, None, window, products)
                assert products is not None
                products = products.permute(0, 2, 3, 1).reshape(-1, self.out_channels)
                found = weighted_sums(products, gather)
                if self.bias is not None:
                    found += self.bias
                if self.activation != "none":
                    getattr(F, self.activation)(found, *self.numbers, inplace=True)
                result.copy_(found.view(result.shape))
        return y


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

    def forward(self, x: Tensor, *levels: Tensor) -> Tensor:  # type: ignore[override]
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
        pixels = pixels + taps * self.dilation[0] - self.padding[0]
        # In whole numbers, a bin's share falls from `span` at its own place to 0.
        span = pixels.new_full((), size - 1).clamp(min=1)
        places = torch.arange(bins, device=like.device)[:, None] * span
        shares = (span - (pixels * (bins - 1) - places).abs()).clamp(min=0)
        shares = shares * ((pixels >= 0) & (pixels < size))
        return torch.div(shares.flatten(1).to(like.dtype), span)

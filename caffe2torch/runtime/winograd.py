"""Winograd's method, which convolves with fewer products.

Along each axis, it makes `tile` outputs of a filter with k taps from tile + k - 1
products. The filter and the pixels are taken to that many points, multiplied there,
and taken back.
"""

from collections.abc import Iterable
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional as F

WINOGRAD_PART = 512  # channels at a time, which bounds the memory for a band

# For each new row of a table, which old rows it sums and the share of each.
RowSums = tuple[Tensor, Tensor]


def winograd_powers(side: int, count: int) -> Tensor:
    """The first powers of `side` points, the last of which is infinity."""
    # Of the points tried, these round least.
    points = {
        5: [0, 0.75, -0.75, 2],
        6: [0, 0.625, -0.625, 1.5, -1.5],
        7: [0.25, -0.25, 0.875, -0.875, 2, -2],
    }[side]
    rows = [[point**n for n in range(count)] for point in points]
    at_infinity = [0] * (count - 1) + [1]
    return torch.tensor([*rows, at_infinity], dtype=torch.float64, device="cpu")


def winograd_filters(weight: Tensor, tile: int) -> Tensor:
    """The filters of a 1x1 convolution that has a group for each point."""
    _, channels, kernel, _ = weight.shape
    powers = winograd_powers(tile + kernel - 1, kernel)
    taps = weight.permute(2, 3, 0, 1).reshape(kernel**2, -1)
    return (torch.kron(powers, powers).float() @ taps).view(-1, channels, 1, 1)


def weighted_sums(rows: Tensor, steps: Iterable[RowSums]) -> Tensor:
    """An embedding bag picks, weighs and sums in one pass, so no tile is copied."""
    for picks, shares in steps:
        rows = F.embedding_bag(picks, rows, mode="sum", per_sample_weights=shares)
    return rows


@lru_cache(64)
def winograd_sums(
    down: tuple[int, int, int],
    across: tuple[int, int, int],
    kernel: int,
    tile: int,
    dilation: int,
) -> tuple[list[RowSums], list[RowSums]]:
    """From pixels to each tile's points, and back, with a row for each of those.

    Each axis is given as the input's size, the output's, and the padding before.
    """
    side, step = tile + kernel - 1, tile * dilation
    spread = winograd_powers(side, side).inverse().T
    gather = winograd_powers(side, tile).T

    def places(*shape: int) -> Tensor:
        return torch.arange(torch.Size(shape).numel(), device="cpu").view(shape)

    def tiling(size: int, outputs: int, pad: int) -> tuple[Tensor, ...]:
        """Each tile's pixels and their shares; each output's tile and its shares."""
        # A dilated filter is a plain one on each of several interleaved maps.
        tiles = places(outputs // step * dilation + min(outputs % step, dilation), 1)
        starts = tiles // dilation * step + tiles % dilation - pad
        pixels, at = starts + places(side) * dilation, places(outputs)
        inside = pixels.clamp(0, size - 1)
        shares = spread * (pixels == inside)[:, None]
        owners = at // step * dilation + at % dilation
        return inside, shares, owners, gather[at // dilation % tile]

    def sums(picks: Tensor, shares: Tensor) -> RowSums:
        shape = [max(sizes) for sizes in zip(picks.shape, shares.shape, strict=True)]
        picks, shares = picks.int().expand(shape), shares.float().expand(shape)
        return picks.reshape(-1, side), shares.reshape(-1, side)

    rows, row_shares, row_tiles, row_gather = tiling(*down)
    columns, column_shares, column_tiles, column_gather = tiling(*across)
    # In turn, the tables' axes: the pixels, half way, the points, and half way back.
    pixels = places(down[0], across[0])[rows].mT
    spread_down = places(len(rows), across[0], side)[:, columns].mT
    points = places(len(rows), len(columns), side, side)[:, column_tiles]
    gathered_across = places(len(rows), across[1], side)[row_tiles]
    return [
        sums(pixels[:, :, None], row_shares[:, None]),
        sums(spread_down[:, :, :, None], column_shares[None, :, None]),
    ], [
        sums(points, column_gather[None, :, None]),
        sums(gathered_across, row_gather[:, None]),
    ]

"""Pooling over regions of interest: rows of image index, xmin, ymin, xmax, ymax.

A map is read as a table with one row for each pixel, so that `F.embedding_bag` pools
every bin at once, without copying any region.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def round_half_away(x: Tensor) -> Tensor:
    """C's `round`. Torch's sends halves to even."""
    return x.trunc() + (2 * x.frac()).trunc()


def split_regions(
    rois: Tensor, images: int, pad_ratio: float = 0.0
) -> tuple[Tensor, Tensor, Tensor]:
    """Each region's image, first corner and last corner, the corners as y and x."""
    # Bins are cut in float32 whatever the map's type, since rounding moves their edges.
    rois = rois.detach().flatten(1).float()
    # Unlike plain indexing, this refuses an image that is not in the batch, -1 too.
    image = torch.arange(images, device=rois.device).index_select(0, rois[:, 0].long())
    first, last = rois[:, [2, 1]], rois[:, [4, 3]]
    pad = (last - first + 1) * pad_ratio
    return image.view(-1, 1, 1), first - pad, last + pad


def bin_edges(extent: Tensor, bins: int) -> Tensor:
    """R x (bins + 1) even steps from 0 to each extent."""
    # A GPU divides by a plain number through its inverse, which rounds differently.
    step = extent / extent.new_tensor(bins)
    return step[:, None] * torch.arange(bins + 1, device=extent.device)


def pool_bins(
    maps: Tensor, which: Tensor, spans: list[tuple[Tensor, Tensor]], mode: str
) -> Tensor:
    """The "max" or "mean" of each bin, or 0 if it is empty: R x C x rows x columns.

    `which` picks each bin's map. `spans` has the bins' starts and ends in y, then x.
    """
    _, channels, height, width = maps.shape
    top, bottom = (edge.long().clamp(0, height)[:, :, None] for edge in spans[0])
    left, right = (edge.long().clamp(0, width)[:, None] for edge in spans[1])
    corners = (which * height + top) * width + left
    widths = (right - left).clamp(min=0).expand_as(corners)
    areas = ((bottom - top).clamp(min=0) * widths).flatten()
    offsets, owners = areas.cumsum(0) - areas, torch.repeat_interleave(areas)
    places = torch.arange(len(owners), device=maps.device) - offsets[owners]
    widths = widths.flatten()[owners]
    pixels = corners.flatten()[owners] + places // widths * width + places % widths
    table = maps.permute(0, 2, 3, 1).reshape(-1, channels).contiguous()
    pooled = F.embedding_bag(pixels, table, offsets, mode=mode)
    return pooled.view(*corners.shape, channels).permute(0, 3, 1, 2).contiguous()


class RegionPool(nn.Module):
    """`scale` takes regions to the map's size, after `pad_ratio` has widened them."""

    def __init__(
        self, size: tuple[int, int], scale: float = 1.0, pad_ratio: float = 0.0
    ) -> None:
        super().__init__()
        self.size, self.scale, self.pad_ratio = size, scale, pad_ratio


class ROIPooling(RegionPool):
    """Fast R-CNN's maximum over each bin of each region."""

    def forward(self, x: Tensor, rois: Tensor) -> Tensor:
        image, first, last = split_regions(rois, len(x), self.pad_ratio)
        first = round_half_away(first * self.scale)
        extent = (round_half_away(last * self.scale) - first + 1).clamp(min=1)
        spans = []
        for axis, bins in enumerate(self.size):
            edges, start = bin_edges(extent[:, axis], bins), first[:, axis, None]
            spans.append((start + edges[:, :-1].floor(), start + edges[:, 1:].ceil()))
        return pool_bins(x, image, spans, "max")


class PSROIPooling(nn.Module):
    """R-FCN's mean over each bin of each region. Each bin has channels of its own."""

    def __init__(self, bins: int, scale: float) -> None:
        super().__init__()
        self.bins, self.scale = bins, scale

    def forward(self, x: Tensor, rois: Tensor) -> Tensor:
        image, first, last = split_regions(rois, len(x))
        first = round_half_away(first) * self.scale
        extent = ((round_half_away(last) + 1) * self.scale - first).clamp(min=0.1)
        spans = []
        for axis in (0, 1):
            edges = bin_edges(extent[:, axis], self.bins) + first[:, axis, None]
            spans.append((edges[:, :-1].floor(), edges[:, 1:].ceil()))
        count = self.bins**2
        maps = x.reshape(len(x), -1, count, *x.shape[2:]).transpose(1, 2).flatten(0, 1)
        positions = torch.arange(count, device=x.device).view(self.bins, self.bins)
        return pool_bins(maps, image * count + positions, spans, "mean")


class ROIAlign(RegionPool):
    """Cascade R-CNN's bilinear samples at the bins' corners: one more than `size`."""

    def forward(self, x: Tensor, rois: Tensor) -> Tensor:
        image, first, last = split_regions(rois, len(x), self.pad_ratio)
        first, last = first * self.scale - 0.5, last * self.scale - 0.5
        rows, row_shares = self.neighbours(first[:, 0], last[:, 0], 0, x.shape[2])
        columns, column_shares = self.neighbours(first[:, 1], last[:, 1], 1, x.shape[3])
        rows = (image * x.shape[2] + rows) * x.shape[3]
        pixels = rows[:, :, None, :, None] + columns[:, None, :, None]
        shares = row_shares[:, :, None, :, None] * column_shares[:, None, :, None]
        table = x.permute(0, 2, 3, 1).reshape(-1, x.shape[1]).contiguous()
        shares = shares.reshape(-1, 4).to(x.dtype)
        samples = F.embedding_bag(
            pixels.reshape(-1, 4), table, mode="sum", per_sample_weights=shares
        )
        samples = samples.view(*pixels.shape[:3], x.shape[1])
        return samples.permute(0, 3, 1, 2).contiguous()

    def neighbours(
        self, first: Tensor, last: Tensor, axis: int, length: int
    ) -> tuple[Tensor, Tensor]:
        """The two pixels around each point of one axis, and their shares in it."""
        points = first[:, None] + bin_edges(last - first, self.size[axis])
        inside = (points >= -0.5) & (points <= length - 0.5) & (last > first)[:, None]
        points = torch.where(inside, points, 0).clamp(0, length - 1)
        below, share = points.long(), points.frac()
        pixels = torch.stack([below, (below + 1).clamp(max=length - 1)], 2)
        return pixels, torch.stack([1 - share, share], 2) * inside[..., None]

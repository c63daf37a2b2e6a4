"""From an image to a net's input, and from the net's maps back to the image."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional as F


def resize_bytes(planes: NDArray[Any], size: tuple[int, ...]) -> NDArray[Any]:
    """Bilinear resizing of C x H x W in OpenCV's fixed point, and so as Caffe's."""

    def taps(old: int, new: int) -> tuple[NDArray[Any], NDArray[Any]]:
        """Each new pixel's two neighbours, and their shares of 2048."""
        centres = ((np.arange(new) + 0.5) * (old / new) - 0.5).astype(np.float32)
        before, share = np.divmod(centres, 1)
        neighbours = np.stack([before, before + 1]).clip(0, old - 1).astype(int)
        shares = (np.stack([1 - share, share]) * 2048).round()
        return neighbours, shares.astype(np.int32)

    if planes.shape[1:] == size:
        return planes
    (rows, down), (columns, across) = map(taps, planes.shape[1:], size)
    near = planes.take(rows, 1).take(columns, 3).astype(np.int32)
    wide = (near * across).sum(3, np.int32) >> 4
    return np.asarray((wide * down[..., None] >> 16).sum(1, np.int32) + 2 >> 2)


def resize_smoothly(planes: Tensor, axis: int, new: int, cubic: bool) -> Tensor:
    """One axis of MATLAB's `imresize`, which antialiases and mirrors the border."""
    old = planes.shape[axis]
    spread = max(old / new, 1)
    reach = math.ceil(spread * (2 if cubic else 1))
    centres = (np.arange(new) + 0.5) * (old / new) - 0.5
    taps = np.floor(centres) + np.arange(1 - reach, reach + 1)[:, None]
    d = abs(taps - centres) / spread
    keys = np.where(d < 1, (1.5 * d - 2.5) * d * d + 1, (1 - d) * (2 - d) ** 2 / 2)
    weights = keys * (d < 2) if cubic else (1 - d).clip(0)
    taps = np.minimum(taps % (2 * old), (-1 - taps) % (2 * old))
    return blend_lines(planes, axis, taps, weights)


def resize_by_spline(planes: Tensor, axis: int, new: int) -> Tensor:
    """One axis of SciPy's cubic `zoom`, which keeps the corners and mirrors at them."""
    last = planes.shape[axis] - 1
    centres = np.linspace(0, last, new)
    taps = np.floor(centres) + np.arange(-11, 13)[:, None]
    # The B-spline, after the filter that makes it pass through every pixel.
    shifts = np.arange(-14, 15)[:, None, None]
    d = abs(taps - centres - shifts)
    spline = (2 - d).clip(0) ** 3 - 4 * (1 - d).clip(0) ** 3
    weights = (spline * (3**0.5 - 2) ** abs(shifts)).sum(0)
    period = max(2 * last, 1)
    return blend_lines(planes, axis, np.minimum(taps % period, -taps % period), weights)


def blend_lines(
    planes: Tensor, axis: int, taps: NDArray[Any], weights: NDArray[Any]
) -> Tensor:
    """Each new line is the weighted mean of the lines in its column of `taps`."""
    lines = planes.movedim(axis, 0).contiguous()
    shares = lines.new_tensor(weights / weights.sum(0))[..., None, None]
    total = lines.new_zeros(taps.shape[1], *lines.shape[1:])
    for at, share in zip(taps.astype(int), shares, strict=True):
        total.addcmul_(lines[at], share)
    return total.movedim(0, axis)


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """Call it on a height x width x 3 image, RGB in 0..255, for the net's input.

    Attributes:
        mean: What is subtracted, in B, G, R order: numbers, or planes of `size`.
        scale: What multiplies the difference.
        rgb: The net takes red first, not blue.
        grayscale: The net takes one channel.
        size: The height and width of the input. None keeps the image's own.
        fit: How the image gets that size. "stretch" resizes it. "crop" resizes it
            to `frame` and takes the centre. "within" keeps its shape and shrinks
            it to fit. "pad" does so too, and fills up with the mean.
            "letterbox" does so with black on all sides.
            "windows" covers it with a batch of overlapping parts.
        frame: The height and width from which "crop" cuts.
        base: For "windows", the long side first becomes `base * zoom + 1`.
        fewest: For "windows", spread as few as cover the image, not 2/3 apart.
        resampling: "bilinear", "bicubic" or "spline".
        antialias: Smooth while shrinking, as MATLAB does and OpenCV does not.
        rounded: The resized image is in whole numbers of 0..255, as a file's is.
        pyramid: For each further input of the net, its share of `size`. The call
            `model(*preprocess.inputs(image))` gives them all.
    """

    mean: ArrayLike = 0.0
    scale: float = 1.0
    rgb: bool = False
    grayscale: bool = False
    size: tuple[int, int] | None = None
    fit: str = "stretch"
    frame: tuple[int, int] | None = None
    base: int | None = None
    fewest: bool = False
    resampling: str = "bilinear"
    antialias: bool = False
    rounded: bool = True
    pyramid: tuple[float, ...] = ()

    def __call__(self, image: ArrayLike, zoom: float = 1.0) -> Tensor:
        """N x C x H x W, where N is 1 or the number of windows."""
        x = self.pixels(image, zoom)
        size = x.shape[1], x.shape[2]
        height, width = size if self.fit == "within" else self.size or size
        if self.fit == "crop":
            top, left = (size[0] - height) // 2, (size[1] - width) // 2
            x = x[:, top : top + height, left : left + width]
        if self.fit == "letterbox":
            rows, columns = height - size[0], width - size[1]
            x = F.pad(x, [(n + up) // 2 for n in (columns, rows) for up in (0, 1)])
            size = height, width
        x = self.normalize(x)
        x = F.pad(x, (0, max(width - size[1], 0), 0, max(height - size[0], 0)))
        if self.fit != "windows":
            return x[None].contiguous()
        parts = [x[:, rows, columns] for rows, columns in self.windows(*x.shape[1:])]
        return torch.stack(parts).contiguous()

    def inputs(self, image: ArrayLike) -> list[Tensor]:
        """The net's input, and then those of the pyramid."""
        found = [self(image)]
        for share in self.pyramid:
            height, width = (math.ceil(n * share) for n in found[0].shape[2:])
            found.append(replace(self, size=(height, width))(image))
        return found

    def pixels(self, image: ArrayLike, zoom: float = 1.0) -> Tensor:
        """C x H x W in 0..255 and in BGR order, resized."""
        x = np.asarray(image)
        if x.ndim != 3 or x.shape[2] != 3:
            raise ValueError(f"Expected height x width x 3, not {x.shape}.")
        x = x @ [[0.299], [0.587], [0.114]] if self.grayscale else x[..., ::-1]
        x = (x if x.dtype == np.uint8 else x.round()).transpose(2, 0, 1)
        size = self.scaled_size(x.shape[1], x.shape[2], zoom)
        if self.rounded and self.resampling == "bilinear" and not self.antialias:
            x = resize_bytes(x, size)
        planes = self.resize(torch.from_numpy(np.array(x, np.float32, order="C")), size)
        return planes.round().clamp(0, 255) if self.rounded else planes

    def normalize(self, planes: Tensor) -> Tensor:
        mean = torch.from_numpy(np.array(self.mean, np.float32))
        x = (planes - (mean if mean.dim() == 3 else mean.view(-1, 1, 1))) * self.scale
        return x.flip(0) if self.rgb else x

    def assemble(
        self, maps: Iterable[Tensor], height: int, width: int, zoom: float = 1.0
    ) -> Tensor:
        """One C x h x w map of a whole image, from the map of each of its inputs.

        Overlaps are averaged and the padding is cut off. `resize` does the rest.
        """
        if self.fit not in ("pad", "letterbox", "windows") or not self.size:
            return next(iter(maps))
        height, width = self.scaled_size(height, width, zoom)
        if self.fit == "letterbox":
            top, left = (self.size[0] - height) // 2, (self.size[1] - width) // 2
            whole = self.resize(next(iter(maps)), self.size)
            return whole[:, top : top + height, left : left + width]
        padded = max(height, self.size[0]), max(width, self.size[1])
        total = count = torch.empty(0)
        for (rows, columns), part in zip(self.windows(*padded), maps, strict=True):
            if not total.numel():
                total = part.new_zeros(len(part), *padded)
                count = part.new_zeros(padded)
            total[:, rows, columns] += self.resize(part, self.size)
            count[rows, columns] += 1
        return total.div_(count)[:, :height, :width]

    def resize(self, planes: Tensor, size: tuple[int, int]) -> Tensor:
        if planes.shape[1:] == size:
            return planes
        if self.resampling == "spline":
            planes = resize_by_spline(planes, 1, size[0])
            return resize_by_spline(planes, 2, size[1]).contiguous()
        cubic = self.resampling == "bicubic"
        shrinks = size[0] < planes.shape[1] or size[1] < planes.shape[2]
        if self.antialias and (cubic or shrinks):
            planes = resize_smoothly(planes, 1, size[0], cubic)
            return resize_smoothly(planes, 2, size[1], cubic).contiguous()
        return F.interpolate(planes[None], size, mode=self.resampling)[0]

    def scaled_size(self, height: int, width: int, zoom: float) -> tuple[int, int]:
        """An image's size after it is resized, and before it is cut or padded."""
        if not self.size or self.fit in ("stretch", "crop"):
            return self.frame or self.size or (height, width)
        if self.fit != "windows":
            zoom = min(self.size[0] / height, self.size[1] / width, 1)
        elif self.base:
            zoom = round(self.base * zoom + 1) / max(height, width)
        # Halves round up, even where the division left them a hair short.
        height, width = (max(int(n * zoom + 0.500001), 1) for n in (height, width))
        return height, width

    def windows(self, height: int, width: int) -> list[tuple[slice, slice]]:
        """The rows and columns of each. The last ends where the image does."""

        def spans(length: int, side: int) -> list[slice]:
            starts = [*range(0, length - side, math.ceil(side * 2 / 3)), length - side]
            if self.fewest:
                evenly = np.linspace(0, length - side, math.ceil(length / side))
                starts = [int(start + 0.5) for start in evenly]
            return [slice(start, start + side) for start in starts]

        size = self.size or (height, width)
        return [(r, c) for r in spans(height, size[0]) for c in spans(width, size[1])]

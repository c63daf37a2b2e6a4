"""A data layer's `transform_param`. Arrays here are (channels, height, width)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.pictures import Pixels
from caffe2torch.reader.caffemodel import Array


class Draw(NamedTuple):
    """One sample's random numbers, from 0 to below 1. Paired layers get the same."""

    row: float = 0.5
    column: float = 0.5
    mirror: float = 0.5
    zoom: float = 0.5


def planes(picture: Pixels) -> Array:
    """A picture as Caffe holds it: channels first, in BGR order."""
    return picture.transpose(2, 0, 1)[::-1].astype(np.float32)


def resized(array: Array, size: tuple[int, ...], nearest: bool = False) -> Array:
    """As OpenCV resizes: from the pixels' centres, and with no antialiasing."""
    if not size or array.shape[1:] == size:
        return array
    batch = torch.tensor(np.ascontiguousarray(array, np.float32))[None]
    return F.interpolate(batch, size, mode="nearest" if nearest else "bilinear")[
        0
    ].numpy()


def resized_pixels(picture: Array, size: tuple[int, ...]) -> Array:
    """The same for bytes, in OpenCV's fixed point: it decides a 0/1 mask's outline."""
    if not size or picture.shape[1:] == size:
        return picture
    columns, across = _taps(picture.shape[2], size[1])
    rows, down = _taps(picture.shape[1], size[0])
    wide = (picture.astype(np.int32)[..., columns] * across).sum(2, np.int32) >> 4
    quarters = (wide[:, rows] * down[..., None] >> 16).sum(1)
    return np.asarray((quarters + 2) >> 2, np.float32)


def _taps(old: int, new: int) -> tuple[Array, Array]:
    """Each new pixel's two neighbours, and their shares of 2048, both as (2, new)."""
    centres = ((np.arange(new) + 0.5) * (old / new) - 0.5).astype(np.float32)
    before, share = np.divmod(centres, 1)
    neighbours = np.stack([before, before + 1]).clip(0, old - 1).astype(int)
    return neighbours, (np.stack([1 - share, share]) * 2048).round().astype(np.int32)


@dataclass(frozen=True)
class Transform:
    mean: Array  # a picture, or (channels or 1, 1, 1)
    scale: float = 1.0
    crop: int = 0
    mirror: bool = False
    centred: bool = False  # as in the test phase

    def normalized(self, array: Array) -> Array:
        is_picture = self.mean.shape[1:] != (1, 1)
        fits = self.mean.shape == array.shape or not is_picture
        if not fits or len(self.mean) not in (1, len(array)):
            raise ConversionError(
                f"it is {dimensions(array.shape)}, but the mean is "
                f"{dimensions(self.mean.shape)}. Make the two agree."
            )
        return np.asarray((array - self.mean) * self.scale, np.float32)

    def framed(self, array: Array, draw: Draw, fill: float | None = None) -> Array:
        """Cropped and mirrored. With a `fill`, a small array is padded to the crop."""
        if self.crop:
            lacking = [(0, max(0, self.crop - size)) for size in array.shape[1:]]
            if fill is not None:
                array = np.pad(array, [(0, 0), *lacking], constant_values=fill)
            elif np.any(lacking):
                raise ConversionError(
                    f"it is {dimensions(array.shape[1:])}, which is smaller than the "
                    f"crop_size of {self.crop}. Set new_height and new_width."
                )
            top, left = (
                spare // 2 if self.centred else int(share * (spare + 1))
                for spare, share in zip(
                    np.subtract(array.shape[1:], self.crop), draw[:2], strict=True
                )
            )
            array = array[:, top : top + self.crop, left : left + self.crop]
        return array[..., ::-1] if self.mirror and draw.mirror < 0.5 else array

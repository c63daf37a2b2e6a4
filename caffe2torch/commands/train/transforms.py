"""A data layer's `transform_param`. Arrays here are (channels, height, width)."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.images import Pixels
from caffe2torch.runtime.preprocessing import Preprocessing


class Draw(NamedTuple):
    """One sample's random numbers, from 0 to below 1. Paired layers get the same."""

    row: float = 0.5
    column: float = 0.5
    mirror: float = 0.5
    zoom: float = 0.5
    window: float = 0.5
    brightness: float = 0.5
    contrast: float = 0.5

    @classmethod
    def at(cls, seed: int, position: int) -> "Draw":
        random = np.random.default_rng([seed, 0, position])
        return cls(*random.random(len(cls._fields)))


def planes(image: Pixels) -> Array:
    """An image as Caffe holds it: channels first, in BGR order."""
    return image.transpose(2, 0, 1)[::-1].astype(np.float32)


def resized(array: Array, size: tuple[int, ...], mode: str = "bilinear") -> Array:
    """A mask, with no antialiasing. "nearest" is OpenCV's: half a pixel off."""
    if not size or array.shape[1:] == size:
        return array
    batch = torch.from_numpy(np.array(array, np.float32, order="C"))[None]
    return F.interpolate(batch, size, mode=mode)[0].numpy()


@dataclass(frozen=True)
class Transform:
    steps: Preprocessing  # as in `run`; training adds only the crop and the mirror
    crop: int = 0
    mirror: bool = False
    centred: bool = False  # as in the test phase

    def normalized(self, array: Array) -> Array:
        mean = (*np.shape(self.steps.mean), 1, 1, 1)[:3]
        if mean[1:] not in ((1, 1), array.shape[1:]) or mean[0] not in (1, len(array)):
            raise ConversionError(
                f"it is {dimensions(array.shape)}, but the mean is {dimensions(mean)}. "
                "Make the two agree."
            )
        return self.steps.normalize(torch.tensor(array, dtype=torch.float32)).numpy()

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

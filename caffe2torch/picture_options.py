"""What a user can say about the pictures that a net takes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from os import PathLike

from caffe2torch.errors import ConversionError

ORIGINAL = "original"
MOST_SIDE = 1 << 14


@dataclass(frozen=True, kw_only=True)
class PictureOptions:
    """Each one overrides that part of the preset, or of the net's `transform_param`.

    Attributes:
        preset: The name of a published model's recipe, such as "pspnet".
        mean: What is subtracted: one number, or three in B, G, R order.
        mean_file: A mean picture to subtract: a binaryproto or an npy file.
        scale: What multiplies the pixels, after the mean is subtracted.
        rgb: Whether the net takes red first.
        size: The height and width at which pictures are fed, or "original".
    """

    preset: str | None = None
    mean: Sequence[float] | float | None = None
    mean_file: str | PathLike[str] | None = None
    scale: float | None = None
    rgb: bool | None = None
    size: Sequence[int] | str | None = None

    def __post_init__(self) -> None:
        if self.mean is not None and self.mean_file is not None:
            raise ConversionError("Give --mean or --mean-file, not both.")
        if self.mean is not None and not (
            len(self.means) in (1, 3) and all(map(_is_finite, self.means))
        ):
            raise ConversionError("--mean takes one number, or three as B,G,R.")
        if self.scale is not None and not (_is_finite(self.scale) and self.scale):
            raise ConversionError("--scale takes a number other than 0.")
        if self.size is not None and self.size != ORIGINAL and not _is_size(self.size):
            raise ConversionError(
                f"--size takes a height and a width from 1 to {MOST_SIDE}, or "
                f"{ORIGINAL!r}."
            )

    @property
    def means(self) -> tuple[float, ...]:
        if self.mean is None:
            return ()
        return tuple(self.mean) if isinstance(self.mean, Iterable) else (self.mean,)

    @property
    def picture_flags(self) -> list[str]:
        """Those that are given, as the command line spells them."""
        given = (
            f.name for f in fields(PictureOptions) if vars(self)[f.name] is not None
        )
        return [f"--{name.replace('_', '-')}" for name in given]


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _is_size(size: object) -> bool:
    sides = size if isinstance(size, Sequence) else ()
    return len(sides) == 2 and all(
        isinstance(side, Integral) and 0 < int(side) <= MOST_SIDE for side in sides
    )

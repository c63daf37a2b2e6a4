"""Masks of two classes: which of a file's values are foreground, and which are void."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from caffe2torch.errors import ConversionError
from caffe2torch.formats.images import (
    Pixels,
    has_class_palette,
    in_bytes,
    open_image,
    read_classes,
)

VOID = 255
_MASKS_TO_SAMPLE = 64
_MIDDLE = 128  # in the usual saliency scores, the lightest gray that is background
_NEAR_BLACK, _NEAR_WHITE = 32, 240


class Mask(NamedTuple):
    levels: Pixels  # (H, W): 255 on the foreground, 0 elsewhere, gray on soft edges
    void: NDArray[np.bool_] | None  # the pixels to ignore, if there are any

    @property
    def share(self) -> NDArray[np.float32]:
        return np.divide(self.levels, 255, dtype=np.float32)

    @property
    def foreground(self) -> NDArray[np.bool_]:
        return self.levels > _MIDDLE


class _Picture(NamedTuple):
    path: Path
    counts: dict[int, int]  # the pixels of each value that it holds
    is_labelled: bool  # a palette gives each value a colour, and 0 black
    has_colours: bool

    @property
    def marks(self) -> set[int]:
        return self.counts.keys() - {0}

    @property
    def is_photograph(self) -> bool:
        """A mask in colour keeps to a few values, even as a JPEG."""
        counts = sorted(self.counts.values())
        return self.has_colours and sum(counts[:-32]) > sum(counts) / 5

    @property
    def is_soft(self) -> bool:
        """Whether grays lead up to white, as on smoothed edges and in JPEGs."""
        is_light = max(self.counts) >= _NEAR_WHITE or len(self.counts) > 16
        has_grays = any(_MIDDLE < value < 255 for value in self.counts)
        return len(self.counts) > 2 and is_light and has_grays and not self.is_labelled


class MaskReader:
    """Reads the masks of one set. A sample of them tells what a single one cannot.

    `foreground` is the user's `--foreground`: the values that mark it.
    """

    def __init__(
        self, paths: Sequence[Path], foreground: Collection[int] | None = None
    ) -> None:
        self.foreground, self._sample = foreground, list[_Picture]()
        for path in sample_of(paths):
            with suppress(ConversionError):  # it is reported when its turn comes
                self._sample.append(_opened(path)[1])
        marks = [picture.marks for picture in self._sample]
        soft = sum(picture.is_soft for picture in self._sample)
        ones = sum(1 in found and found <= {1, VOID} for found in marks)
        whites = marks.count({255}) + soft
        self._marks_void = {1, VOID} in marks and ones >= whites
        self._is_white = soft > 0 or 2 * whites > sum(map(bool, marks))
        self._lone_marks = [{1}, {255}, *(one for one in marks if len(one) == 1)]
        # What the sample shows: its values beside 0, and whether any pixel is void.
        self.values, self.has_void = set[int]().union(*marks), self._marks_void
        if foreground:
            if self.values and {0, *self.values}.isdisjoint(foreground):
                raise ConversionError(
                    "No mask holds a value of --foreground: beside 0 they hold "
                    f"{_in_short(self.values)}. Name one of those."
                )
            self.has_void = _leaves_void(foreground) and VOID in self.values

    def check_sample(self) -> None:
        """Ask now for what `read` would ask of a sampled mask, before any work."""
        for picture in self._sample:
            self._meaning(picture)

    def read(self, path: Path) -> Mask:
        image, picture = _opened(path)
        chosen, has_void = self._meaning(picture)
        values = np.asarray(image)
        void = values == VOID if has_void and VOID in picture.counts else None
        if chosen is None or picture.marks == set(chosen) == {255}:
            return Mask(values, void)
        table = [255 * (value in chosen) for value in range(256)]
        return Mask(np.asarray(image.point(table)), void)

    def read_classes(self, path: Path, count: int | None) -> NDArray[np.int64]:
        """Class numbers from 0. Of two classes, 0 and 255 are not background and void.

        `count` is the number of classes, if that is known.
        """
        shows_two = bool(self.foreground) or self.values == {255}
        if not (count == 2 if count else shows_two):
            return read_classes(path)
        mask = self.read(path)
        classes = mask.foreground.astype(np.int64)
        return classes if mask.void is None else np.where(mask.void, VOID, classes)

    def _meaning(self, picture: _Picture) -> tuple[Collection[int] | None, bool]:
        """The foreground's values, or None for gray levels; and whether 255 is void."""
        counts, marks = picture.counts, picture.marks
        if self.foreground:
            return self.foreground, _leaves_void(self.foreground)
        if picture.is_photograph:
            raise ConversionError(
                f"{picture.path} has the many colours of a photograph, so it is no "
                "mask. Check that the images and the masks are not swapped."
            )
        if marks <= {1, VOID} and self._marks_void:
            return {1}, True
        if marks == {1, VOID} and (counts[1] > counts[VOID] or not self._is_white):
            return {1}, True
        if len(marks) < 2 and (0 in counts or marks in self._lone_marks):
            return marks, False
        if picture.is_labelled:
            return marks - {VOID}, True
        is_white = self._is_white and 0 in counts and max(counts) > _MIDDLE
        if picture.is_soft or is_white:
            return None, False
        raise ConversionError(
            f"The mask {picture.path} holds the values {_in_short(counts)}, so its "
            f"foreground is not known. Name it, as in --foreground "
            f"{max(marks - {VOID})}, or --foreground 129-255 for a range."
        )


def sample_of(paths: Sequence[Path]) -> Sequence[Path]:
    return paths[:: -(-len(paths) // _MASKS_TO_SAMPLE) or 1]


def _in_short(values: Collection[int]) -> str:
    words = list(map(str, sorted(values)))
    return ", ".join(words if len(words) < 10 else [*words[:6], "...", *words[-2:]])


def _leaves_void(foreground: Collection[int]) -> bool:
    """Where black is the foreground, white is the background."""
    return 0 not in foreground and VOID not in foreground


def _opened(path: Path) -> tuple[Image.Image, _Picture]:
    """Its values as an image of mode L, and what they are."""
    mask, has_colours = open_image(path), False
    is_labelled = has_class_palette(mask) and not any((mask.getpalette() or [])[:3])
    if is_labelled:
        mask = Image.fromarray(np.asarray(mask))
    elif mask.mode[0] == "I" and ((wide := np.asarray(mask)) % 65535 < 256).all():
        mask = Image.fromarray(wide.clip(0, 255).astype(np.uint8))  # 65535 is 255
    elif mask.mode != "L":
        mask, has_colours = _as_shown(in_bytes(mask, path).convert("RGBA"))
    counts = {value: count for value, count in enumerate(mask.histogram()) if count}
    return mask, _Picture(path, counts, is_labelled, has_colours)


def _as_shown(mask: Image.Image) -> tuple[Image.Image, bool]:
    """Its levels, and whether they come from colours."""
    red, green, blue, alpha = (np.asarray(band) for band in mask.split())
    values = np.maximum(np.maximum(red, green), blue)
    has_colours = bool((red != green).any() or (red != blue).any())
    if np.ptp(alpha) and (has_colours or not np.ptp(values)):  # a cut-out
        return Image.fromarray(alpha), False
    if has_colours and values.min() > _NEAR_BLACK:  # red on white must stay two values
        return mask.convert("L"), True
    return Image.fromarray(values), has_colours

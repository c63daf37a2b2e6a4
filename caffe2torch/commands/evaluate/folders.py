"""Folders of maps against one folder of masks."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from caffe2torch.commands.evaluate.classes import tally_classes
from caffe2torch.commands.evaluate.saliency import Truth, tally_map
from caffe2torch.commands.evaluate.scores import Tally, added
from caffe2torch.commands.threads import map_ahead
from caffe2torch.errors import ConversionError, dimensions, listing
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.images import (
    has_class_palette,
    open_image,
    read_classes,
    read_image,
)
from caffe2torch.formats.masks import VOID, MaskReader, sample_of
from caffe2torch.formats.pairing import masks_by_name
from caffe2torch.formats.writing import OwnFiles

_THREADS = min(os.cpu_count() or 1, 8)
_LIGHT = 192  # grayscale maps get lighter than this, and class numbers seldom do
_OVERLAY = ".overlay"  # what `run --overlay` puts beside a map


@dataclass(frozen=True)
class Comparison:
    masks: dict[str, Path]
    maps: list[dict[str, Path]]  # of each folder, under the masks' names
    reader: MaskReader
    has_classes: bool
    first_class: int
    resize: bool

    @property
    def files(self) -> list[Path]:
        return [path for one in (self.masks, *self.maps) for path in one.values()]

    def running_totals(self) -> Iterator[list[Tally]]:
        """After each mask, each folder's tally so far."""
        # Once glibc has seen a block this large, it keeps freed memory for the next map
        # instead of returning it to the system, which would take a fifth of the time.
        np.empty(16 << 20, np.uint8)
        totals: list[Tally] = [{} for _ in self.maps]
        for tallies in map_ahead(self._tallies, self.masks, _THREADS):
            yield (totals := list(map(added, totals, tallies)))

    def _tallies(self, name: str) -> list[Tally]:
        path, maps = self.masks[name], [one[name] for one in self.maps]
        if not self.has_classes:
            truth = Truth(mask := self.reader.read(path))
            return [tally_map(self._read(m, path, mask.levels), truth) for m in maps]
        classes = (
            read_classes(path)
            if self.first_class
            else self.reader.read_classes(path, None)
        )
        return [
            tally_classes(self._read(m, path, classes), classes, path, self.first_class)
            for m in maps
        ]

    def _read(self, path: Path, mask: Path, truth: Array) -> Array:
        found = (
            read_classes(path) if self.has_classes else read_image(path, False)[..., 0]
        )
        if found.shape == truth.shape:
            return found
        if not self.resize:
            raise ConversionError(
                f"{path} is {dimensions(found.shape)}, but its mask {mask} is "
                f"{dimensions(truth.shape)}. Pass --resize to bring maps to that size."
            )
        if not self.has_classes:
            from caffe2torch.runtime.preprocessing import resize_bytes  # needs torch

            return np.asarray(resize_bytes(found[None], truth.shape)[0], np.uint8)
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new)
            for old, new in zip(found.shape, truth.shape, strict=True)
        )
        return np.asarray(found[np.ix_(rows, columns)])


def compare(
    folders: Sequence[Path],
    masks_folder: Path,
    taken_as: str | None = None,
    foreground: Collection[int] | None = None,
    first_class: int = 0,
    resize: bool = False,
) -> Comparison:
    """Pairs the files. `taken_as` is "map" or "classes"; by default the files tell."""
    if not (masks := masks_by_name(masks_folder, outside=folders)):
        raise ConversionError(f"{masks_folder} holds no masks. Check --masks.")
    maps = [_maps_in(folder, masks_folder, masks) for folder in folders]
    reader = MaskReader(list(masks.values()), foreground)
    has_classes = taken_as == "classes"
    if not taken_as:
        numbered = [_holds_classes(list(one.values()), reader) for one in maps]
        if len(set(numbered)) > 1:
            raise ConversionError(
                f"{folders[numbered.index(True)]} seems to hold class maps, and "
                f"{folders[numbered.index(False)]} grayscale maps. Score them apart, "
                "or say what all are with --as map or --as classes."
            )
        has_classes = numbered[0]
    return Comparison(masks, maps, reader, has_classes, first_class, resize)


def _maps_in(
    folder: Path, masks_folder: Path, masks: Mapping[str, Path]
) -> dict[str, Path]:
    maps = masks_by_name(folder, outside=[masks_folder])
    plots = OwnFiles(folder, "evaluate")
    extra = [
        name
        for name, path in maps.items()
        if not (name in masks or name.endswith(_OVERLAY) or plots.owns(path.name))
    ]
    problems = [
        f"{place} has no {what} for {listing(names)}."
        for place, what, names in (
            (folder, "map", [name for name in masks if name not in maps]),
            (masks_folder, "mask", extra),
        )
        if names
    ]
    if problems:
        remedy = "Each map needs a mask of the same name, and each mask a map."
        raise ConversionError(" ".join([*problems, remedy]))
    return {name: maps[name] for name in masks}


def _holds_classes(maps: Sequence[Path], reader: MaskReader) -> bool:
    if has_class_palette(open_image(maps[0])):
        return True
    marks = reader.values - {0, VOID}
    if reader.foreground or len(marks) < 2 or max(marks) >= _LIGHT:
        return False
    sampled = (read_image(path, False) for path in sample_of(maps))
    return all(levels.max() < _LIGHT for levels in sampled)

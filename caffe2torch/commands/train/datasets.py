"""What every Dataset has in common, and what those of the data layers have."""

import os
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from caffe2torch.commands.train.labels import LabelUse
from caffe2torch.commands.train.paths import folder_of
from caffe2torch.commands.train.settings import Settings
from caffe2torch.commands.train.transforms import Draw, Transform
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.compiler.preprocessing.transform_param import stated_by
from caffe2torch.errors import (
    ConversionError,
    if_misspelt,
    listing,
    printable,
)
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.files import open_file
from caffe2torch.formats.message import Message
from caffe2torch.net.layer import Layer
from caffe2torch.runtime.preprocessing import Preprocessing

Sample = dict[str, Array]

_LEAST_DRAWS = 32
_MOST_FOLDERS = 3


class Samples(Dataset[Sample], ABC):
    """Arrays by blob name. An index may come with the random numbers to use."""

    def __init__(self, names: list[str], batch_size: int, shuffle: bool) -> None:
        self.names, self.batch_size, self.shuffle = names, batch_size, shuffle
        self.labels: Mapping[str, LabelUse] = {}  # known once the net is converted

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, index: int, draw: Draw) -> Sequence[Array]:
        """One array for each top."""

    @abstractmethod
    def describe(self, index: int) -> str:
        """Where a sample comes from."""

    def __getitem__(self, key: int | tuple[int, Draw]) -> Sample:
        index, draw = key if isinstance(key, tuple) else (key, Draw())
        try:
            arrays = self.read(index, draw)
            if len(arrays) < len(self.names):
                raise ConversionError(f"its layer makes at most {len(arrays)} tops.")
            sample = dict(zip(self.names, arrays, strict=False))
            for name in self.labels.keys() & sample.keys():
                self.labels[name].check(sample[name])
        except ConversionError as error:
            raise ConversionError(f"{self.describe(index)}: {error}") from None
        return sample

    def check_labels(self) -> None:
        """Refuse a set that has only background. The first object ends the search."""
        uses = {k: self.labels[k] for k in self.names if k in self.labels}
        lacking, seen = {k for k, use in uses.items() if use.has_background}, False
        # A small set is read again, with other crops.
        for position in range(max(len(self), _LEAST_DRAWS)):
            if not lacking:
                return
            with suppress(ConversionError):  # it is reported when its turn comes
                sample, seen = self[position % len(self), Draw.at(0, position)], True
                lacking = {k for k in lacking if not uses[k].has_object(sample[k])}
                if not all(sample[k].size > 1 for k in lacking):
                    return  # class numbers, of which 0 is as good as any
        if lacking and seen:
            raise ConversionError(
                f"All {len(self):,} masks hold only background and ignored pixels, as "
                f"in {self.describe(0)}. Check that they are the right files, and that "
                "the loss does not ignore their foreground's value."
            )


class LayerSamples(Samples):
    def __init__(
        self, layer: Layer, settings: Settings, batch_size: int, shuffle: bool
    ) -> None:
        # A test keeps its own batch, which test_iter multiplies to cover its data.
        asked = settings.batch_size if layer.phase == "train" else None
        super().__init__([top.name for top in layer.tops], asked or batch_size, shuffle)
        self.layer, self.settings = layer, settings
        if self.batch_size < 1:
            raise layer.error("needs a batch_size of 1 or more.")

    def check_tops(self, needed: Collection[str]) -> None:
        """Refuse if a top that the net needs would be made up."""

    def check_labels(self) -> None:
        if self.layer.phase == "train":
            super().check_labels()

    def existing(self, paths: Iterable[str]) -> list[Path]:
        """Where the paths lead, which must all be there."""
        find, folder = self.settings.paths.find, self.layer.file.path.parent
        found = [(path, find(path, folder)) for path in paths]
        if missing := {old: new for old, new in found if not os.path.exists(new)}:
            folders = list(dict.fromkeys(folder_of(old) or old for old in missing))
            if len(folders) > _MOST_FOLDERS:
                folders = [folder_of(os.path.commonprefix(folders)) or "OLD"]
            raise self.layer.error(
                f"cannot find {listing(map(str, missing.values()), most=2)}. Say where "
                f"to look with {' '.join(f'--path {old}=NEW' for old in folders)}, or "
                "give your own data with --images and --masks."
            )
        return [path for _, path in found]

    def lines(self, source: str) -> dict[int, str]:
        """The lines of a list file by their numbers, but for the blank ones."""
        (path,) = self.existing([source])
        text = str(open_file(path).data, "utf-8-sig", "surrogateescape")
        numbered = enumerate(map(str.strip, text.splitlines()), 1)
        if lines := {number: line for number, line in numbered if line}:
            return lines
        raise self.layer.error(f"has nothing to read: {printable(path)} is blank.")

    def stated_preprocessing(self) -> PreprocessingSpec:
        p = self.layer.fields.transform_param
        if p.has("mean_file") and p.mean_value:
            raise self.layer.error("takes mean_file or mean_value, not both.")
        return stated_by(self.layer, lambda path: open_file(*self.existing([path])))

    def transform_for(self, spec: PreprocessingSpec, **changes: Any) -> Transform:
        p, steps = (
            self.layer.fields.transform_param,
            replace(spec, **changes).steps(spec.mean),
        )
        centred = self.layer.phase == "test"
        return Transform(Preprocessing(**steps), p.crop_size, p.mirror, centred)

    def refuse_unread(self, *blocks: Message) -> None:
        """Training without a fork's augmentation would not be the same training."""
        for block in blocks:
            block.ignore("rand_skip", "prefetch", "cache")
            for message, name in block.unread():
                known = message.descriptor.fields_by_name if message.descriptor else ()
                hint = "" if name in known else if_misspelt(name, known)
                raise self.layer.error(
                    f"sets {name!r}, which `train` cannot apply.{hint} Remove it to "
                    "train without it.",
                    message.entries[name][0].line,
                )

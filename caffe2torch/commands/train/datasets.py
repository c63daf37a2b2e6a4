"""What every data layer's Dataset has in common."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch.utils.data import Dataset

from caffe2torch.commands.train.labels import LabelUse
from caffe2torch.commands.train.settings import Settings
from caffe2torch.commands.train.transforms import Draw, Transform
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.compiler.preprocessing.transform_param import stated_by
from caffe2torch.errors import ConversionError, did_you_mean, listing, printable
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.files import open_file
from caffe2torch.formats.message import Message
from caffe2torch.net.layer import Layer
from caffe2torch.runtime.preprocessing import Preprocessing

Sample = dict[str, Array]


class Samples(Dataset[Sample], ABC):
    """Arrays by blob name. An index may come with the random numbers to use."""

    def __init__(
        self, layer: Layer, settings: Settings, batch_size: int, shuffle: bool
    ) -> None:
        self.layer, self.settings, self.shuffle = layer, settings, shuffle
        # A test keeps its own batch, which test_iter multiplies to cover its data.
        asked = settings.batch_size if layer.phase == "train" else None
        self.batch_size = asked or batch_size
        self.names = [top.name for top in layer.tops]
        self.labels: Mapping[str, LabelUse] = {}  # known once the net is converted
        if self.batch_size < 1:
            raise layer.error("needs a batch_size of 1 or more.")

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
                raise self.layer.error(f"makes at most {len(arrays)} tops.")
            sample = dict(zip(self.names, arrays, strict=False))
            for name in self.labels.keys() & sample.keys():
                self.labels[name].check(sample[name])
        except ConversionError as error:
            raise ConversionError(f"{self.describe(index)}: {error}") from None
        return sample

    def existing(self, paths: Iterable[str]) -> list[Path]:
        """Where the paths lead, which must all be there."""
        found = [self.settings.find(p, self.layer.file.path.parent) for p in paths]
        if missing := [str(path) for path in found if not os.path.exists(path)]:
            raise self.layer.error(
                f"cannot find {listing(dict.fromkeys(missing), most=3)}. Say where a "
                "folder is now with --path OLD=NEW."
            )
        return found

    def lines(self, source: str) -> list[str]:
        """The lines of a list file, but for the blank ones."""
        (path,) = self.existing([source])
        text = str(open_file(path).data, "utf-8-sig", "surrogateescape")
        if lines := [line.strip() for line in text.splitlines() if line.strip()]:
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
                hint = "" if name in known else did_you_mean(name, known)
                raise self.layer.error(
                    f"sets {name!r}, which `train` cannot apply.{hint} Remove it to "
                    "train without it.",
                    message.entries[name][0].line,
                )

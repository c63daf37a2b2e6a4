"""One layer of a net, and the blobs that join it to others."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from caffe2torch.errors import ConversionError, did_you_mean
from caffe2torch.reader.files import SourceFile, open_file
from caffe2torch.reader.message import Message

DATA = "Data"  # the kind of every layer that stands for inputs, whichever its fork


class Blob(NamedTuple):
    """One value of a named blob: each layer that works in place makes a new version."""

    name: str
    version: int


@dataclass(frozen=True, eq=False)
class Layer:
    name: str
    key: str  # the name, made unique where the prototxt repeats it
    type: str
    phase: str
    bottoms: tuple[Blob, ...]
    tops: tuple[Blob, ...]
    fields: Message
    file: SourceFile

    @cached_property
    def kind(self) -> str:
        """What selects the layer's code: its type, DATA, or a Python module.Class."""
        if self.type == "DummyData":
            fillers = self.fields.dummy_data_param.data_filler
            if all(filler.type == "constant" for filler in fillers):
                return self.type
        if feeds_data(self.fields):
            return DATA
        if self.type == "Python":
            return f"{self.fields.python_param.module}.{self.fields.python_param.layer}"
        return self.type

    @property
    def is_input(self) -> bool:
        """Whether its tops are the model's inputs."""
        return self.kind in ("Input", DATA)

    def open(self, path: str) -> SourceFile:
        """A file that the layer names: beside the prototxt, or else from here."""
        beside = self.file.path.parent / path
        try:
            return open_file(beside if os.path.exists(beside) else path)
        except ConversionError as error:
            raise self.error(f"needs a file. {error}") from None

    def error(self, cause: str, line: int = 0) -> "LayerError":
        where = self.file.at(line or self.fields.line)
        text = f"{where}: layer {self.name!r} ({self.type}) {cause}"
        # A misspelt field shows first as some other fault, such as a missing size.
        return LayerError(text + ("" if line else self.misspelling()), self)

    def misspelling(self) -> str:
        """A sentence on the first unknown field that is near a known one, if any."""
        for message, name in islice(self.fields.strangers(), 8):
            if hint := did_you_mean(name, message.descriptor.fields_by_name, 0.85):
                line = message.entries[name][0].line
                return f"\nOn line {line} it sets the unknown field {name!r}.{hint}"
        return ""


class LayerError(ConversionError):
    """A refusal that one layer is the cause of."""

    def __init__(self, message: str, layer: Layer | None = None) -> None:
        super().__init__(message)
        self.layer = layer

    def __reduce__(self) -> tuple[object, ...]:  # a mapped file cannot be pickled
        return ConversionError, self.args


def feeds_data(layer: Message) -> bool:
    """Whether it is a data layer, of whichever fork."""
    return not layer.has("bottom") and layer.type.endswith(("Data", "DATA", "Python"))


def needed_for(layers: Sequence[Layer], outputs: Iterable[Blob]) -> list[Layer]:
    """The layers on which the outputs depend, in the file's order."""
    wanted, needed = set(outputs), []
    for layer in reversed(layers):
        if not wanted.isdisjoint(layer.tops):
            wanted.update(layer.bottoms)
            needed.append(layer)
    return needed[::-1]


def downstream(layers: Sequence[Layer], blobs: Iterable[Blob]) -> set[Blob]:
    """The blobs, and all that are computed from them."""
    reached = set(blobs)
    for layer in layers:
        if not reached.isdisjoint(layer.bottoms):
            reached.update(layer.tops)
    return reached

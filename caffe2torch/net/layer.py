"""One layer of a net, and the blobs that join it to others."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from caffe2torch.errors import ConversionError, if_misspelt
from caffe2torch.formats import schema
from caffe2torch.formats.files import SourceFile, locate, open_file
from caffe2torch.formats.message import Message
from caffe2torch.net.traits import Content, Traits, kind_of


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
    traits: Traits

    @cached_property
    def kind(self) -> str:
        return kind_of(self.fields)

    @property
    def inputs(self) -> tuple[Blob, ...]:
        return self.bottoms

    @property
    def outputs(self) -> tuple[Blob, ...]:
        return self.tops

    @property
    def is_input(self) -> bool:
        """Whether its tops are the model's inputs."""
        return self.traits.data is not None

    @property
    def is_data(self) -> bool:
        """Whether it is a data layer, whose fields say where Caffe gets its tops."""
        return self.traits.data not in (None, "declared")

    @property
    def is_random(self) -> bool:
        return self.traits.random in ("always", self.phase)

    def holds(self, top: Blob) -> Content | None:
        return self.traits.tops.get(self.tops.index(top))

    def needs(self, at: int) -> Content | None:
        """What the bottom at a position must hold."""
        return self.traits.bottoms.get(
            at - len(self.bottoms), self.traits.bottoms.get(at)
        )

    def open(self, path: str) -> SourceFile:
        """A file that the layer names: beside the prototxt, or else from here."""
        try:
            return open_file(locate(path, self.file.path.parent))
        except ConversionError as error:
            raise self.error(f"needs a file. {error}") from None

    def error(self, cause: str, line: int = 0) -> "LayerError":
        where = self.file.at(line or self.fields.line)
        text = f"{where}: layer {self.name!r} ({self.type}) {cause}"
        # A misspelt field shows first as some other fault, such as a missing size.
        return LayerError(text + ("" if line else self.misspelling()), self)

    def misspelling(self) -> str:
        """A sentence on the first unknown field that is near a known one, if any."""
        for message, name in islice(self.fields.unknown_fields(), 8):
            if hint := if_misspelt(name, message.descriptor.fields_by_name):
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


def made_up_layer(
    name: str, kind: str, bottoms: Iterable[str], top: str, line: int
) -> Message:
    """The fields of a step that the prototxt implies, but does not hold."""
    layer = Message(schema.descriptor("LayerParameter"), line)
    layer.add("name", name)
    layer.add("type", kind)
    for bottom in bottoms:
        layer.add("bottom", bottom)
    layer.add("top", top)
    return layer

"""A net as Caffe would set it up: the layers of one phase, wired by blob."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from caffe2torch.errors import ConversionError, did_you_mean
from caffe2torch.reader import schema
from caffe2torch.reader.files import SourceFile, open_file
from caffe2torch.reader.message import Message
from caffe2torch.reader.prototxt import read_prototxt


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

    @property
    def kind(self) -> str:
        """What selects the layer's code: its type, or a Python layer's module.Class."""
        if self.type == "Python":
            return f"{self.fields.python_param.module}.{self.fields.python_param.layer}"
        return self.type

    def open(self, path: str) -> SourceFile:
        """A file that the layer names: beside the prototxt, or else from here."""
        beside = self.file.path.parent / path
        try:
            return open_file(beside if os.path.exists(beside) else path)
        except ConversionError as error:
            raise self.error(f"needs a file. {error}") from None

    def error(self, cause: str, line: int = 0) -> ConversionError:
        return ConversionError(
            f"{self.file}, line {line or self.fields.line}: "
            f"layer {self.name!r} ({self.type}) {cause}"
        )


@dataclass(frozen=True, eq=False)
class Net:
    name: str
    file: SourceFile
    phase: str
    layers: tuple[Layer, ...]
    legacy: bool = False  # the file was in the V0 or V1 format

    def outputs(self, names: Sequence[str] | None = None) -> list[Blob]:
        """The last values of the named blobs, or else of those that nothing reads."""
        last = {top.name: top for layer in self.layers for top in layer.tops}
        if not names:
            read = {bottom for layer in self.layers for bottom in layer.bottoms}
            names = sorted(name for name, blob in last.items() if blob not in read)
        if not names:
            raise ConversionError(
                f"{self.file} has no output blob. Name one with --output BLOB."
            )
        for name in names:
            if name not in last:
                raise ConversionError(
                    f"{self.file} has no blob {name!r} in the {self.phase} phase."
                    + did_you_mean(name, last)
                )
        return [last[name] for name in dict.fromkeys(names)]

    def needed_for(self, outputs: Iterable[Blob]) -> list[Layer]:
        """The layers on which the outputs depend, in the file's order."""
        wanted, needed = set(outputs), []
        for layer in reversed(self.layers):
            if wanted.intersection(layer.tops):
                wanted.update(layer.bottoms)
                needed.append(layer)
        return needed[::-1]


def read_net(file: SourceFile, phase: str) -> Net:
    root = read_prototxt(file, "NetParameter")
    for name, entries in root.entries.items():
        if not root.field(name):
            raise ConversionError(
                f"{file}, line {entries[0].line}: a net has no field {name!r}."
                + did_you_mean(name, root.descriptor.fields_by_name)
            )
    if root.has("layers"):
        raise ConversionError(
            f"{file} uses the old `layers` format. Upgrade it with Caffe's "
            "upgrade_net_proto_text."
        )
    active = [fields for fields in root.layer if _is_active(fields, root.state, phase)]
    layers = _wire([*_declared_inputs(root, file), *active], file, phase)
    return Net(root.name, file, phase, tuple(layers))


def _declared_inputs(root: Message, file: SourceFile) -> Iterator[Message]:
    """The net's own `input` fields, as the Input layers that they stand for."""
    shapes, dims = root.input_shape, root.input_dim
    given, each = (len(dims), 4) if dims else (len(shapes), 1)
    if given not in (0, each * len(root.input)) or (dims and shapes):
        raise ConversionError(
            f"{file}: each `input` needs one `input_shape`, or else four `input_dim`."
        )
    for index, (name, line) in enumerate(root.entries.get("input", ())):
        shape = shapes[index] if shapes else Message(schema.descriptor("BlobShape"))
        for dim in dims[4 * index : 4 * index + 4]:
            shape.add("dim", dim)
        parameters = Message(schema.descriptor("InputParameter"), line)
        if given:
            parameters.add("shape", shape)
        layer = Message(schema.descriptor("LayerParameter"), line)
        layer.add("name", name)
        layer.add("type", "Input")
        layer.add("top", name)
        layer.add("input_param", parameters)
        yield layer


def _is_active(layer: Message, state: Message, phase: str) -> bool:
    def matches(rule: Message) -> bool:
        level, stages = state.level, set(state.stage)
        return bool(
            rule.get("phase", phase).lower() == phase
            and rule.get("min_level", level) <= level <= rule.get("max_level", level)
            and stages.issuperset(rule.stage)
            and stages.isdisjoint(rule.not_stage)
        )

    if layer.include:
        return any(map(matches, layer.include))
    return not any(map(matches, layer.exclude))


def _wire(active: list[Message], file: SourceFile, phase: str) -> Iterator[Layer]:
    versions: Counter[str] = Counter()
    keys: Counter[str] = Counter()
    for fields in active:
        key = fields.name
        while keys[key]:
            keys[fields.name] += 1
            key = f"{fields.name} #{keys[fields.name]}"
        keys[key] += 1
        bottoms = tuple(Blob(name, versions[name]) for name in fields.bottom)
        tops = tuple(Blob(name, versions[name] + 1) for name in fields.top)
        own_phase = fields.get("phase", phase).lower()
        layer = Layer(
            fields.name, key, fields.type, own_phase, bottoms, tops, fields, file
        )
        for bottom in bottoms:
            if not bottom.version:
                raise layer.error(
                    f"reads {bottom.name!r}, which no earlier layer makes in the "
                    f"{phase} phase.{did_you_mean(bottom.name, versions)}"
                )
        for index, name in enumerate(fields.top):
            if versions[name] and fields.bottom[index : index + 1] != [name]:
                raise layer.error(
                    f"writes {name!r}, which is already made. Rename one of the two."
                )
            versions[name] += 1
        yield layer

"""A net as Caffe would set it up: the layers of one phase, wired by blob."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from caffe2torch.errors import ConversionError, did_you_mean
from caffe2torch.reader import schema
from caffe2torch.reader.files import SourceFile
from caffe2torch.reader.layer import Blob, Layer, needed_for
from caffe2torch.reader.legacy import upgrade
from caffe2torch.reader.message import Message
from caffe2torch.reader.outputs import default_outputs
from caffe2torch.reader.prototxt import read_prototxt

__all__ = ["Blob", "Layer", "Net", "build_net", "read_net"]


@dataclass(frozen=True, eq=False)
class Net:
    name: str
    file: SourceFile
    phase: str
    layers: tuple[Layer, ...]
    fields: Message  # the whole file, with the layers of every phase
    legacy: bool = False  # the file was in the V0 or V1 format

    def outputs(self, names: Sequence[str] | None = None) -> list[Blob]:
        """The last values of the named blobs, or else the net's own results."""
        last = {top.name: top for layer in self.layers for top in layer.tops}
        for name in names or ():
            if name not in last:
                raise ConversionError(
                    f"{self.file} has no blob {name!r} in the {self.phase} phase."
                    + did_you_mean(name, last)
                )
        named = [last[name] for name in dict.fromkeys(names or ())]
        if outputs := named or default_outputs(self.layers, self.phase):
            return outputs
        raise ConversionError(
            f"{self.file} has no output blob. Name one with --output BLOB."
        )

    def needed_for(self, outputs: Iterable[Blob]) -> list[Layer]:
        """The layers on which the outputs depend, in the file's order."""
        return needed_for(self.layers, outputs)


def read_net(
    file: SourceFile, phase: str, stages: Sequence[str] = (), level: int | None = None
) -> Net:
    return build_net(read_prototxt(file, "NetParameter"), file, phase, stages, level)


def build_net(
    root: Message,
    file: SourceFile,
    phase: str,
    stages: Sequence[str] = (),
    level: int | None = None,
) -> Net:
    """The net that a NetParameter describes, in one state."""
    for name, entries in root.entries.items():
        if not root.field(name):
            raise ConversionError(
                f"{file.at(entries[0].line)}: a net has no field {name!r}."
                + (
                    did_you_mean(name, root.descriptor.fields_by_name)
                    or " It is for a fork that is not supported, or a brace is missing."
                )
            )
    legacy = root.has("layers")
    if legacy and root.has("layer"):
        lines = (root.entries[name][0].line for name in ("layer", "layers"))
        raise ConversionError(
            "{} mixes `layer` (line {}) with the old `layers` (line {}), which Caffe "
            "refuses too. Write all its layers in one format.".format(file, *lines)
        )
    state = phase, {*root.state.stage, *stages}
    level = root.state.level if level is None else level
    every = upgrade(root.layers, file) if legacy else root.layer
    active = [fields for fields in every if _is_active(fields, file, *state, level)]
    if not active and not root.has("input"):
        raise ConversionError(
            f"{file} has no layers in the {phase} phase. Check the file, and --phase."
        )
    layers = _wire([*_declared_inputs(root, file), *active], file, phase)
    return Net(root.name, file, phase, tuple(layers), root, legacy)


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


def _is_active(
    layer: Message, file: SourceFile, phase: str, stages: set[str], level: int
) -> bool:
    def matches(rule: Message) -> bool:
        for name in rule.entries:
            if not rule.field(name):
                raise ConversionError(
                    f"{file.at(rule.line)}: a rule has no field {name!r}."
                    + did_you_mean(name, rule.descriptor.fields_by_name)
                )
        return bool(
            rule.get("phase", phase).lower() == phase
            and rule.get("min_level", level) <= level <= rule.get("max_level", level)
            and stages.issuperset(rule.stage)
            and stages.isdisjoint(rule.not_stage)
        )

    if layer.include and layer.exclude:
        raise ConversionError(
            f"{file.at(layer.line)}: layer {layer.name!r} has both `include` and "
            "`exclude` rules, which Caffe refuses too. Keep one kind."
        )
    if layer.include:
        return any(map(matches, layer.include))
    return not any(map(matches, layer.exclude))


def _wire(active: list[Message], file: SourceFile, phase: str) -> Iterator[Layer]:
    versions: Counter[str] = Counter()
    keys: Counter[str] = Counter()
    taken = {name for fields in active for name in fields.top}
    for fields in active:
        key = fields.name
        while keys[key]:
            keys[fields.name] += 1
            key = f"{fields.name} #{keys[fields.name]}"
        keys[key] += 1
        if fields.type.endswith("Loss") and not fields.top:
            # Caffe gives a loss a nameless top. Ours is named after the layer.
            name = key or "loss"
            while name in taken:
                name += "_loss"
            taken.add(name)
            fields.add("top", name)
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

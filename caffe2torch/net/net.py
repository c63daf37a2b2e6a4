"""A net as Caffe would set it up: the layers of one phase, wired by blob."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from caffe2torch.errors import ConversionError, did_you_mean, if_misspelt
from caffe2torch.formats import schema
from caffe2torch.formats.caffemodel import check_layer_count
from caffe2torch.formats.files import SourceFile
from caffe2torch.formats.legacy import upgrade
from caffe2torch.formats.message import Message
from caffe2torch.formats.prototxt import read_prototxt
from caffe2torch.formats.prototxt_writer import prototxt_lines
from caffe2torch.net.aliasing import SHARED_MEMORY, with_shared_memory
from caffe2torch.net.flow import Flow
from caffe2torch.net.layer import Blob, Layer, made_up_layer
from caffe2torch.net.outputs import default_outputs
from caffe2torch.net.rules import State, active_layers
from caffe2torch.net.taps import with_taps
from caffe2torch.net.traits import TraitsTable, traits_of
from caffe2torch.net.unfreezing import unfrozen
from caffe2torch.options import Options


@dataclass(frozen=True, eq=False)
class Net:
    name: str
    file: SourceFile
    phase: str
    layers: tuple[Layer, ...]
    fields: Message  # the whole file, with the layers of every phase
    traits: TraitsTable
    legacy: bool = False  # the file was in the V0 or V1 format
    is_whole_file: bool = False  # and not a part of a solver or a caffemodel

    @property
    def prototxt(self) -> bytes:
        if self.is_whole_file:
            return bytes(self.file.data)
        return "".join(f"{line}\n" for line in prototxt_lines(self.fields)).encode()

    def outputs(self, names: Sequence[str] | None = None) -> list[Blob]:
        """The last values of the named blobs, or else the net's own results."""
        last = {top.name: top for layer in self.layers for top in layer.tops}
        for name in names or ():
            if name not in last:
                is_layer = any(layer.name == name for layer in self.layers)
                as_layer = f" For that layer's own result, name @{name}." * is_layer
                raise ConversionError(
                    f"{self.file} has no blob {name!r} in the {self.phase} phase."
                    + (as_layer or did_you_mean(name, last))
                )
        named = [last[name] for name in dict.fromkeys(names or ())]
        if outputs := named or self._default_outputs(last):
            return outputs
        raise ConversionError(
            f"{self.file} has no output blob. Name one with --output BLOB."
        )

    def _default_outputs(self, last: dict[str, Blob]) -> list[Blob]:
        own = [layer.fields for layer in self.layers if layer.type != SHARED_MEMORY]
        if len(own) == len(self.layers):
            return default_outputs(self.layers, self.phase)
        written = list(_wire(own, self.file, self.phase, self.traits))
        return [last[blob.name] for blob in default_outputs(written, self.phase)]

    @cached_property
    def flow(self) -> Flow[Layer]:
        return Flow(self.layers)


def read_net(file: SourceFile, options: Options, table: TraitsTable) -> Net:
    net = build_net(
        read_prototxt(file, "NetParameter", options.defines), file, options, table
    )
    return replace(net, is_whole_file=True)


def build_net(
    root: Message, file: SourceFile, options: Options, table: TraitsTable
) -> Net:
    """The net that a NetParameter describes, in the state that the options give."""
    phase, stages, level = options.phase, options.stages, options.level
    for name, (first, *_) in root.entries.items():
        if first.value and (refusal := schema.refusal(root.descriptor, name)):
            raise ConversionError(f"{file.at(first.line)}: the net sets {refusal}")
    legacy = root.has("layers")
    if legacy and root.has("layer"):
        lines = (root.entries[name][0].line for name in ("layer", "layers"))
        raise ConversionError(
            "{} mixes `layer` (line {}) with the old `layers` (line {}), which Caffe "
            "refuses too. Write all its layers in one format.".format(file, *lines)
        )
    every = upgrade(root.layers, file) if legacy else root.layer
    check_layer_count(len(every) + len(root.input), file)
    level = root.state.level if level is None else level
    state = State(phase, frozenset((*root.state.stage, *stages)), level)
    declared = dict.fromkeys(_declared_inputs(root, file))
    active = active_layers(list(declared), every, state, file, table)
    if not active:
        raise ConversionError(
            f"{file} has no layers in the {phase} phase. Check the file, and --phase."
        )
    if not (root.input_shape or root.input_dim):
        # Caffe forgets an `input` that has no shape, so a layer may make it instead.
        made = {t for x in active if not (x.bottom or x in declared) for t in x.top}
        active = [x for x in active if x not in declared or x.top[0] not in made]
    active = list(with_shared_memory(active, phase, table))
    layers = _wire(with_taps(active, options.outputs or (), file), file, phase, table)
    net = Net(root.name, file, phase, tuple(layers), root, table, legacy)
    if options.trainable_norm:
        return replace(net, layers=tuple(unfrozen(net.layers)))
    return net


def _declared_inputs(root: Message, file: SourceFile) -> Iterator[Message]:
    """The net's own `input` fields, as the Input layers that they stand for."""
    shapes, dims = root.input_shape, root.input_dim
    first = next(iter(root.entries.get("input", ())), None)
    given, each = (len(dims), 4) if dims else (len(shapes), 1)
    if given not in (0, each * len(root.input)) or (dims and shapes):
        raise ConversionError(
            f"{file.at(first.line if first else 0)}: each `input` needs one "
            "`input_shape`, or else four `input_dim`."
        )
    for index, (name, line) in enumerate(root.entries.get("input", ())):
        shape = shapes[index] if shapes else Message(schema.descriptor("BlobShape"))
        for dim in dims[4 * index : 4 * index + 4]:
            shape.add("dim", dim)
        parameters = Message(schema.descriptor("InputParameter"), line)
        if given:
            parameters.add("shape", shape)
        layer = made_up_layer(name, "Input", (), name, line)
        layer.add("input_param", parameters)
        yield layer


def _wire(
    active: list[Message], file: SourceFile, phase: str, table: TraitsTable
) -> Iterator[Layer]:
    versions: Counter[str] = Counter()
    keys: Counter[str] = Counter()
    taken = {name for fields in active for name in fields.top}
    for fields in active:
        key = fields.name
        while keys[key]:
            keys[fields.name] += 1
            key = f"{fields.name} #{keys[fields.name]}"
        keys[key] += 1
        traits = traits_of(fields, table)
        # Training must not pass over an unknown type that could be a loss.
        may_be_loss = phase == "train" and not traits.known and fields.type != "Python"
        if not fields.top and (traits.loss or may_be_loss):
            # Caffe gives a loss a nameless top. Ours is named after the layer.
            name = key or "loss"
            while name in taken:
                name += "_loss"
            taken.add(name)
            fields = fields.copy()
            fields.add("top", name)
        bottoms = tuple(Blob(name, versions[name]) for name in fields.bottom)
        tops = tuple(Blob(name, versions[name] + 1) for name in fields.top)
        own_phase = fields.get("phase", phase).lower()
        layer = Layer(
            fields.name,
            key,
            fields.type,
            own_phase,
            bottoms,
            tops,
            fields,
            file,
            traits,
        )
        if not tops and traits.known and not traits.sink:
            raise layer.error("has no top. Name its result with `top`.")
        for bottom in bottoms:
            if not bottom.version:
                raise layer.error(
                    f"reads {bottom.name!r}, which no earlier layer makes in the "
                    f"{phase} phase."
                    + (
                        if_misspelt(bottom.name, versions)
                        or " Check its name, and the layers' order and rules."
                    )
                )
        for index, name in enumerate(fields.top):
            if versions[name] and fields.bottom[index : index + 1] != [name]:
                raise layer.error(
                    f"writes {name!r}, which is already made. Rename one of the two."
                )
            versions[name] += 1
        yield layer

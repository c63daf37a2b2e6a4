"""A trial conversion of the whole net that goes on past each fault."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace

from caffe2torch.dialects import DIALECTS, STOCK, Dialect, DialectQuestion
from caffe2torch.dialects.table import SHAPING
from caffe2torch.errors import ConversionError
from caffe2torch.graph import Node, Shape, Value
from caffe2torch.layers.blobs import BlobSupply
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.declared_shapes import hints
from caffe2torch.layers.dispatch import (
    dropped_fields,
    function_for,
    is_known,
    run_function,
)
from caffe2torch.layers.plugins import Plugins
from caffe2torch.options import Options
from caffe2torch.reader.net import Blob, Layer, Net
from caffe2torch.reader.weights import SavedWeights


def scratch_copy(saved: SavedWeights) -> SavedWeights:
    """Weights that a trial may add to, as converting does for missing blobs."""
    scratch = copy(saved)
    scratch.blobs, scratch.bilinear = dict(saved.blobs), dict(saved.bilinear)
    scratch.apart = set(saved.apart)
    return scratch


def declared_inputs(net: Net) -> dict[str, Shape]:
    """The shapes of the inputs that the prototxt gives in full."""
    shapes = {}
    for layer in (layer for layer in net.layers if layer.is_input):
        with suppress(ConversionError):
            for top, hint in zip(layer.tops, hints(layer), strict=True):
                if hint.is_complete and hint.firm:
                    shapes[top.name] = hint.shape
    return shapes


class Survey:
    """What became of each layer, given these values. Some may never be reached."""

    def __init__(
        self,
        net: Net,
        saved: SavedWeights,
        options: Options,
        plugins: Plugins,
        values: Mapping[Blob, Value],
    ) -> None:
        self.net, self.options, self.plugins = net, options, plugins
        self.dialect = Dialect(net, saved, options.dialect)
        self.dialect.plugged = plugins.formulas
        self.supply = BlobSupply(scratch_copy(saved), self.dialect, False)
        self.values = dict(values)
        self.nodes: dict[Layer, list[Node]] = {}  # of each layer whose function ran
        self.failures: dict[Layer, ConversionError] = {}  # where that function refused
        self.objections: defaultdict[Layer, list[ConversionError]] = defaultdict(list)
        for layer in net.layers:
            if not layer.is_input and not all(top in values for top in layer.tops):
                self.visit(layer)

    def visit(self, layer: Layer) -> None:
        if is_known(layer, self.plugins):
            try:
                meaning = self.dialect.meaning(layer.kind, layer)
            except DialectQuestion as question:
                self.objections[layer].append(question)
                meaning = STOCK
            if not all(bottom in self.values for bottom in layer.bottoms):
                return
            try:
                self._run(layer, meaning, self.supply)
            except ConversionError as error:
                self.failures[layer] = error
                self._run_without_weights(layer, meaning)
        for bottom, top in zip(layer.bottoms, layer.tops, strict=False):
            if bottom.name == top.name and bottom in self.values:
                self.values.setdefault(top, self.values[bottom])  # it keeps its shape

    def _run(self, layer: Layer, meaning: str, supply: BlobSupply) -> None:
        context = LayerContext(layer, self.net, self.options, self.dialect, supply)
        function = function_for(layer, meaning, self.plugins)
        tops = run_function(function, context, [self.values[b] for b in layer.bottoms])
        self.values.update(zip(layer.tops, tops, strict=True))
        self.nodes[layer] = context.nodes
        self.objections[layer] += dropped_fields(layer)

    def _run_without_weights(self, layer: Layer, meaning: str) -> None:
        """Saved blobs that do not fit need not hide the shapes that follow."""
        if layer in self.supply.saved.counts:
            empty = scratch_copy(self.supply.saved)
            empty.blobs, empty.counts = {}, {}
            try:
                self._run(layer, meaning, BlobSupply(empty, self.dialect, False))
            except ConversionError:
                return

    def inputs(self) -> dict[Blob, Value]:
        tops = (
            top for layer in self.net.layers if layer.is_input for top in layer.tops
        )
        return {top: self.values[top] for top in tops if top in self.values}

    def fits(self, layer: Layer) -> bool:
        return layer in self.nodes and layer not in self.failures

    def mends(self, other: "Survey") -> bool:
        """Whether this fits where the other fails, and brings no misfit of its own."""
        read = {bottom for layer in self.net.layers for bottom in layer.bottoms}
        return all(
            layer not in other.nodes and read.isdisjoint(layer.tops)
            for layer in self.failures.keys() - other.failures.keys()
        ) and any(map(self.fits, other.failures))

    def code(self, layers: Sequence[Layer]) -> list[object]:
        """What these layers compute, in a form that compares across surveys."""
        return [
            (node.module, node.expression, [value.shape for value in node.outputs])
            for layer in layers
            for node in self.nodes.get(layer, ())
        ]


def sure_values(
    net: Net, options: Options, needed: Sequence[Layer], made: Mapping[Blob, Value]
) -> dict[Blob, Value]:
    """What a build has made, without the inputs whose shape is an untried guess."""
    read = {bottom for layer in needed for bottom in layer.bottoms}
    guessed = {top for layer in needed if layer.is_input for top in layer.tops} - read
    stated = input_values(net, {**declared_inputs(net), **(options.input_shapes or {})})
    return stated | {blob: value for blob, value in made.items() if blob not in guessed}


def input_values(net: Net, shapes: Mapping[str, Sequence[int]]) -> dict[Blob, Value]:
    tops = (top for layer in net.layers if layer.is_input for top in layer.tops)
    return {t: Value(t.name, tuple(shapes[t.name])) for t in tops if t.name in shapes}


def find_misfit(
    usual: Survey, saved: SavedWeights, needed: Sequence[Layer]
) -> tuple[Layer, str] | None:
    """A layer whose shapes fit only in dialects that change the needed layers."""
    net, options = usual.net, usual.options
    topics = {layer.kind for layer in needed}.intersection(SHAPING)
    rivals = [name for name, own in DIALECTS.items() if topics.intersection(own)]
    if not rivals or not usual.failures:
        return None
    if options.dialect:
        rivals = [name for name in ("bvlc", *rivals) if name != options.dialect]
    # Judged at the declared size: a misfit at another says little about the fork.
    inputs = usual.inputs() | input_values(net, declared_inputs(net))

    def trial(dialect: str | None) -> Survey:
        return Survey(
            net, saved, replace(options, dialect=dialect), usual.plugins, inputs
        )

    declared = trial(options.dialect)
    fitting: dict[str, Survey] = {}
    for name in rivals if declared.failures else ():
        rival = trial(name)
        if rival.mends(declared) and rival.code(needed) != declared.code(needed):
            fitting[f"--dialect {name}"] = rival
    for layer in declared.failures:
        if layer in usual.failures and any(one.fits(layer) for one in fitting.values()):
            hint = f"The shapes fit in another dialect: pass {' or '.join(fitting)}."
            return layer, f"{usual.failures[layer]}\n{hint}"
    return None

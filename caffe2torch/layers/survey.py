"""A trial conversion of the whole net that goes on past each fault."""

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from caffe2torch.dialects import DIALECTS, STOCK, Dialect, DialectQuestion
from caffe2torch.dialects.table import SHAPING
from caffe2torch.errors import ConversionError
from caffe2torch.graph import Node, Value
from caffe2torch.layers.blobs import BlobSupply
from caffe2torch.layers.context import LayerContext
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
    scratch.blobs = dict(saved.blobs)
    return scratch


class Survey:
    """What became of each layer. Those behind a fault may never be reached."""

    def __init__(
        self, net: Net, saved: SavedWeights, options: Options, plugins: Plugins
    ) -> None:
        self.net, self.options, self.plugins = net, options, plugins
        self.dialect = Dialect(net, saved, options.dialect)
        self.dialect.plugged = plugins.formulas
        self.supply = BlobSupply(scratch_copy(saved), self.dialect, False)
        self.values: dict[Blob, Value] = {}
        self.nodes: dict[Layer, list[Node]] = {}  # of each layer whose function ran
        self.failures: dict[Layer, ConversionError] = {}  # where that function refused
        self.objections: defaultdict[Layer, list[ConversionError]] = defaultdict(list)
        for layer in net.layers:
            if layer.tops:
                self._visit(layer)

    def _visit(self, layer: Layer) -> None:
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
            empty = copy(self.supply.saved)
            empty.blobs, empty.counts = {}, {}
            try:
                self._run(layer, meaning, BlobSupply(empty, self.dialect, False))
            except ConversionError:
                return

    def mends(self, other: "Survey") -> bool:
        """Whether this fits where the other fails, and brings no misfit of its own."""
        read = {bottom for layer in self.net.layers for bottom in layer.bottoms}
        return all(
            layer not in other.nodes and read.isdisjoint(layer.tops)
            for layer in self.failures.keys() - other.failures.keys()
        ) and any(
            layer in self.nodes and layer not in self.failures
            for layer in other.failures
        )

    def code(self, layers: Sequence[Layer]) -> list[object]:
        """What these layers compute, in a form that compares across surveys."""
        return [
            (node.module, node.expression, [value.shape for value in node.outputs])
            for layer in layers
            for node in self.nodes.get(layer, ())
        ]


class Misfit(NamedTuple):
    layer: Layer
    text: str


def find_misfit(
    net: Net,
    saved: SavedWeights,
    options: Options,
    plugins: Plugins,
    needed: Sequence[Layer],
) -> Misfit | None:
    """A layer whose shapes fit only in a dialect that changes the needed layers."""
    topics = {layer.kind for layer in needed}.intersection(SHAPING)
    rivals = [name for name, own in DIALECTS.items() if topics.intersection(own)]
    if not rivals:
        return None
    if options.dialect:
        rivals = [name for name in ("bvlc", *rivals) if name != options.dialect]
    # The declared size comes first: a misfit at another says little about the fork.
    trials = [options]
    if options.input_shapes:
        trials.insert(0, replace(options, input_shapes=None))
    for trial in trials:
        usual = Survey(net, saved, trial, plugins)
        if not usual.failures:
            return None
        if not any(layer.bottoms for layer in usual.failures):
            continue
        fitting = {}
        for name in rivals:
            rival = Survey(net, saved, replace(trial, dialect=name), plugins)
            if rival.mends(usual) and rival.code(needed) != usual.code(needed):
                fitting[f"--dialect {name}"] = rival
        if fitting:
            remaining = next(iter(fitting.values())).failures
            layer = next(layer for layer in usual.failures if layer not in remaining)
            hint = f"The shapes do fit in another fork: pass {' or '.join(fitting)}."
            return Misfit(layer, f"{usual.failures[layer]}\n{hint}")
    return None

"""Runs each needed layer's function, and joins their nodes into a graph."""

from dataclasses import dataclass, field

from caffe2torch.dialects import Dialect
from caffe2torch.errors import ConversionError
from caffe2torch.graph import Graph, Node, Value
from caffe2torch.layers.blobs import BlobSupply
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.dispatch import dropped_fields, function_for, run_function
from caffe2torch.layers.plugins import RUNNING, Plugins, plugged_in
from caffe2torch.layers.survey import Survey, find_misfit, scratch_copy, sure_values
from caffe2torch.layers.unknown import check_types
from caffe2torch.options import Options
from caffe2torch.reader.layer import LayerError
from caffe2torch.reader.net import Blob, Layer, Net


def build_graph(
    net: Net, supply: BlobSupply, dialect: Dialect, options: Options
) -> Graph:
    if running := RUNNING.get():  # a trial within a build, as for an input's shape
        return _Build(net, supply, dialect, options, running).graph()
    with plugged_in(options.plugins) as plugins:
        return _Build(net, supply, dialect, options, plugins).checked_graph()


@dataclass
class _Build:
    net: Net
    supply: BlobSupply
    dialect: Dialect
    options: Options
    plugins: Plugins
    values: dict[Blob, Value] = field(default_factory=dict)
    tops: dict[Layer, tuple[Value, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.dialect.plugged = self.plugins.formulas
        self.outputs = self.net.outputs(self.options.outputs)
        self.layers = self.net.needed_for(self.outputs)
        self.saved = scratch_copy(self.supply.saved)  # before fillers add to them

    def checked_graph(self) -> Graph:
        """The graph, unless the net's shapes show that it is for another dialect."""
        try:
            graph = self.graph()
        except LayerError as error:
            failed = error.layer
            if (
                failed
                and failed.bottoms
                and (misfit := self._misfit())
                and misfit[0] is failed
            ):
                raise ConversionError(misfit[1]) from error
            raise
        # A layer that was not asked for can show the meaning of those that were.
        if not self.options.dialect and (misfit := self._misfit()):
            raise ConversionError(
                f"{misfit[1]}\nThat also changes the outputs that you asked for. To "
                "keep stock Caffe's meaning, pass --dialect bvlc."
            )
        return graph

    def graph(self) -> Graph:
        check_types(self.layers, self.plugins, self.saved)
        nodes = [node for layer in self.layers for node in self._convert(layer)]
        returned = {blob.name: self.values[blob] for blob in self.outputs}
        needed, kept = set(returned.values()), []
        for node in reversed(nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        needed.difference_update(value for node in nodes for value in node.outputs)
        inputs = tuple(dict.fromkeys(v for v in self.values.values() if v in needed))
        return Graph(inputs, tuple(reversed(kept)), returned, self.tops)

    def _convert(self, layer: Layer) -> list[Node]:
        context = LayerContext(layer, self.net, self.options, self.dialect, self.supply)
        meaning = self.dialect.meaning(layer.kind, layer)
        function = function_for(layer, meaning, self.plugins)
        tops = run_function(function, context, [self.values[b] for b in layer.bottoms])
        for error in dropped_fields(layer):
            raise error
        self.tops[layer] = tops
        self.values.update(zip(layer.tops, tops, strict=True))
        return context.nodes

    def _misfit(self) -> tuple[Layer, str] | None:
        """Looks only at the layers that were not built, unless one of them fails."""
        if all(layer in self.tops for layer in self.net.layers if layer.tops):
            return None
        known = sure_values(self.net, self.options, self.layers, self.values)
        rest = Survey(self.net, self.saved, self.options, self.plugins, known)
        return find_misfit(rest, self.saved, self.layers)

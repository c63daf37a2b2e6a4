"""The one driver of the converters, for real builds and for trials alike."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

from caffe2torch.compiler.ir.graph import Graph, Node, Value
from caffe2torch.compiler.lowering.blobs import BlobSupply, check_size
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.dispatch import dropped_fields, run_converter
from caffe2torch.compiler.lowering.registry import Converter
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.compiler.lowering.unknown import type_error
from caffe2torch.dialects.decisions import DialectQuestion
from caffe2torch.dialects.topics import STOCK
from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Shape
from caffe2torch.net.declared_shapes import stated_shapes
from caffe2torch.net.flow import Flow
from caffe2torch.net.layer import Blob, Layer
from caffe2torch.net.weights import SavedWeights

Shapes = Mapping[str, Shape]


class Lowering:
    """Runs each layer's converter, given the shapes of the inputs.

    A `tolerant` run notes each fault and goes on with the layers that it can reach.
    Any other raises the first. Only a run with `fill` draws missing weights.
    """

    def __init__(
        self,
        sources: Sources,
        shapes: Shapes,
        tolerant: bool = False,
        fill: bool = False,
    ) -> None:
        self.sources, self.shapes, self.tolerant = sources, shapes, tolerant
        self.supply = BlobSupply(sources, sources.weights, fill)
        self.values: dict[Blob, Value] = {}
        self.nodes: dict[Layer, list[Node]] = {}  # of each layer whose converter ran
        self.failures: dict[Layer, ConversionError] = {}  # where a converter refused
        self.objections: defaultdict[Layer, list[ConversionError]] = defaultdict(list)

    def run(self, layers: Iterable[Layer]) -> "Lowering":
        for layer in layers:
            try:
                self._visit(layer)
            except ConversionError as error:
                if not self.tolerant:
                    raise
                self.failures[layer] = error
                self._run_without_weights(layer)
            for bottom, top in zip(layer.bottoms, layer.tops, strict=False):
                if bottom.name == top.name and bottom in self.values:
                    self.values.setdefault(top, self.values[bottom])  # same shape
        return self

    def graph(self) -> Graph:
        """The nodes that the outputs need."""
        returned = {blob.name: self.values[blob] for blob in self.sources.outputs}
        flow = Flow(node for nodes in self.nodes.values() for node in nodes)
        nodes = flow.upstream(returned.values())
        read = {*returned.values(), *(x for node in nodes for x in node.inputs)}
        inputs = (x for x in self.values.values() if x in read and x not in flow.makers)
        tops = {x: tuple(self.values[top] for top in x.tops) for x in self.nodes}
        return Graph(tuple(dict.fromkeys(inputs)), tuple(nodes), returned, tops)

    def _visit(self, layer: Layer) -> None:
        if layer.is_input:
            self._declare_inputs(layer)
        elif layer.kind in self.sources.registry.converters:
            converter = self._converter(layer)
            if all(bottom in self.values for bottom in layer.bottoms):
                self._convert(layer, converter, self.supply)
        elif not self.tolerant:
            raise type_error(layer, self.sources.registry)

    def _declare_inputs(self, layer: Layer) -> None:
        layer.fields.forget_reads()
        stated_shapes(layer)
        for top in (top for top in layer.tops if top.name in self.shapes):
            check_size(layer, f"an input {top.name!r}", self.shapes[top.name])
            self.values[top] = Value(top.name, self.shapes[top.name])
        self.nodes[layer] = []
        if not layer.is_data:  # a data layer's fields matter only to `train`
            self._object(layer, *dropped_fields(layer))

    def _converter(self, layer: Layer) -> Converter:
        """The stock converter also stands for meanings that have none of their own."""
        meanings, meaning = self.sources.registry.converters[layer.kind], STOCK
        try:
            meaning = self.sources.dialect.meaning(layer.kind, layer)
        except DialectQuestion as question:
            self._object(layer, question)
        return meanings.get(meaning) or meanings[STOCK]

    def _convert(self, layer: Layer, converter: Converter, supply: BlobSupply) -> None:
        sources = self.sources
        context = LayerContext(
            layer, sources.options, sources.dialect, supply, sources.registry.library
        )
        tops = run_converter(
            converter, context, [self.values[b] for b in layer.bottoms]
        )
        if len(context.given) > context.weights_taken:
            raise layer.error(
                f"has {context.weights_taken} blobs, but --set gives "
                f"{len(context.given)}. Check the layer's name."
            )
        self.values.update(zip(layer.tops, tops, strict=True))
        self.nodes[layer] = context.nodes
        self._object(layer, *dropped_fields(layer))

    def _object(self, layer: Layer, *errors: ConversionError) -> None:
        if errors and not self.tolerant:
            raise errors[0]
        self.objections[layer] += errors

    def _run_without_weights(self, layer: Layer) -> None:
        """Saved blobs that do not fit need not hide the shapes that follow."""
        if layer in self.sources.weights.counts:
            empty = BlobSupply(self.sources, SavedWeights(self.sources.net, None))
            with suppress(ConversionError):
                self._convert(layer, self._converter(layer), empty)

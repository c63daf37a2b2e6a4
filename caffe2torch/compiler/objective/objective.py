"""What training minimises: the net's own losses, over its whole graph."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from caffe2torch.compiler.ir.graph import Graph, Node, Value
from caffe2torch.errors import ConversionError, printable
from caffe2torch.net.layer import Layer
from caffe2torch.net.net import Net

SCORING = ("loss", "metric")


@dataclass(frozen=True)
class Term:
    name: str
    value: Value
    weight: float  # 0 for what is only reported


@dataclass(frozen=True)
class Objective:
    graph: Graph  # the network and its losses together
    terms: tuple[Term, ...]
    head: Layer | None = None  # the first layer of an auxiliary classifier

    def adding(self, nodes: Iterable[Node], weight: float) -> "Objective":
        """With more nodes, of which the last computes a new term."""
        graph = replace(self.graph, nodes=(*self.graph.nodes, *nodes))
        last = graph.nodes[-1]
        term = Term(last.name, last.outputs[0], weight)
        return replace(self, graph=graph, terms=(*self.terms, term))

    def describe(self) -> Iterator[str]:
        """A line for each term that counts, which tells the net's own from ours."""
        makers = self.graph.flow.makers
        for term in filter(lambda term: term.weight, self.terms):
            node, what = makers.get(term.value), "the blob's sum"
            if node and node.module and node.role == "loss":
                scored = " and ".join(repr(value.name) for value in node.inputs)
                what = (
                    f"{node.module.name} of {scored}{'' if node.layers else ' (added)'}"
                )
            yield printable(f"{term.name}: {term.weight:g} x {what}")

    @property
    def map_loss(self) -> Node | None:
        """The loss on a map that weighs most; of several, the one that lies deepest."""
        makers = self.graph.flow.makers
        candidates = {
            node: (term.weight, len(self.graph.flow.upstream(node.inputs[:1])))
            for term in self.terms
            if (node := makers.get(term.value))
            and node.role == "loss"
            and not node.weights
            and len(node.inputs[0].shape) == 4
            and node.arguments.get("dim", 1) == 1
            and node.is_module("SoftmaxLoss", "WeightedMeanSoftmaxLoss", "SigmoidLoss")
        }
        return max(candidates, key=candidates.__getitem__, default=None)

    def main_loss(self, option: str) -> Node:
        if not (loss := self.map_loss):
            raise ConversionError(
                f"{option} needs a net whose logits are a map, scored by a softmax or "
                "sigmoid loss. If its output is such logits, pass --as map or --as "
                f"classes; if not, leave {option} out."
            )
        return loss


def ends_of(net: Net) -> list[str]:
    """The blobs that Caffe's training must compute: none reads them, or they weigh."""
    read = {blob for layer in net.layers if layer.tops for blob in layer.bottoms}
    ends = [
        top.name
        for layer in net.layers
        for top in layer.tops
        if (layer.bottoms and top not in read) or any(layer.fields.loss_weight)
    ]
    return list(dict.fromkeys(ends))


def own_objective(graph: Graph) -> Objective:
    return Objective(graph, tuple(_own_terms(graph)))


def _own_terms(graph: Graph) -> Iterator[Term]:
    # A plug-in without traits shows a loss by its node's role.
    losses = {n.layers[0] for n in graph.nodes if n.role == "loss" and n.layers}
    verdicts = {v for node in graph.nodes if node.role in SCORING for v in node.outputs}
    made = {*graph.inputs, *graph.flow.makers}
    for layer, values in graph.tops.items():
        weights = _loss_weights(layer, layer in losses)
        for top, value, weight in zip(layer.tops, values, weights, strict=True):
            if value in made and (weight or value in verdicts):
                yield Term(top.name, value, weight)


def _loss_weights(layer: Layer, is_loss: bool) -> list[float]:
    weights: list[float] = layer.fields.loss_weight
    if len(weights) not in (0, len(layer.tops)):
        raise layer.error(
            f"has {len(weights)} loss_weight for {len(layer.tops)} tops. Give one for "
            "each."
        )
    return weights or [float(is_loss and not at) for at in range(len(layer.tops))]


def unique(name: str, taken: Collection[str]) -> str:
    """The name, or else the name with the first free number."""
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
    return name if name not in taken else next(n for n in numbered if n not in taken)

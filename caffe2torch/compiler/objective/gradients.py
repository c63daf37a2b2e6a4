"""`propagate_down: false`."""

from dataclasses import replace

from caffe2torch.compiler.ir.expressions import Input, method
from caffe2torch.compiler.ir.graph import Graph, Node, Value
from caffe2torch.net.layer import Blob, Layer
from caffe2torch.net.net import Net


def stop_gradients(graph: Graph, net: Net) -> Graph:
    """layer(x) becomes layer(x.detach()), for each bottom that takes no gradient."""
    values = graph.values
    stopped: set[Blob] = set()  # the tops of layers that hand such a bottom on as it is
    bottoms: dict[Layer, list[tuple[Value, bool]]] = {}
    for layer in graph.tops:
        flags = zip(layer.bottoms, _propagates(layer, net), strict=True)
        bottoms[layer] = [(values[b], b in stopped or not flag) for b, flag in flags]
        stopped.update(b for b in layer.tops if (values[b], True) in bottoms[layer])

    changes: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        given = [pair for layer in node.layers for pair in bottoms[layer]]
        if node.inputs != tuple(value for value, _ in given):
            given = [(value, (value, True) in given) for value in node.inputs]
        detached = {value: _detach(value) for value, stop in given if stop}
        inputs = tuple(detached[v].outputs[0] if stop else v for v, stop in given)
        if detached:
            changes[node] = [*detached.values(), replace(node, inputs=inputs)]
    return graph.replacing(changes)


def _propagates(layer: Layer, net: Net) -> list[bool]:
    flags: list[bool] = layer.fields.propagate_down
    if len(flags) not in (0, len(layer.bottoms)):
        raise layer.error(
            f"has {len(flags)} propagate_down for {len(layer.bottoms)} bottoms. Give "
            "one for each."
        )
    if not flags or net.fields.force_backward:
        return [True] * len(layer.bottoms)
    return flags


def _detach(value: Value) -> Node:
    result, code = Value(value.name, value.shape), method(Input(0), "detach")
    return Node(value.name, "reshape", (value,), (result,), (), expression=code)

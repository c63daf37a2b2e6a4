"""What follows a convolution, done while its result is still in the registers."""

from dataclasses import replace

from caffe2torch.compiler.ir.expressions import Input, operator
from caffe2torch.compiler.ir.graph import Graph, Node, Value

_MAKE_NEW_TENSORS = ("FastConv2d", "nn.BatchNorm2d")
_LONGEST_BRANCH = 16  # nodes; this keeps the search linear in the size of the net


def fuse_sums(graph: Graph) -> Graph:
    """conv(x) + skip becomes conv(x, onto=skip), if nothing needs skip afterwards."""
    flow, private = graph.flow, graph.private_values()
    returned, fresh = set(graph.outputs.values()), set[Value]()
    changes: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if node.is_module("FastConv2d") or (
            node.is_module("nn.ReLU")
            and node.inputs[0] in fresh
            and node.inputs[0] in private
        ):
            fresh.update(node.outputs)
        if node.role != "add" or node.expression != operator("+", Input(0), Input(1)):
            continue
        for value, skip in (node.inputs[::-1], node.inputs):
            conv = flow.makers.get(value)
            if (
                conv
                and conv.is_module("FastConv2d")
                and not conv.arguments["tile"]
                and value in private
                and value.shape == skip.shape
                and skip in fresh
                and skip not in returned
                and _is_last_to_need(skip, node, conv, graph)
            ):
                fused = replace(_followed(conv, node), inputs=(*conv.inputs, skip))
                changes.update({conv: [], node: [fused]})
                fresh.update(node.outputs)
                break
    return graph.replacing(changes)


def _is_last_to_need(skip: Value, add: Node, conv: Node, graph: Graph) -> bool:
    """Whether its other readers keep no view of it, and must run before `conv`."""
    others = set(graph.flow.readers[skip]) - {add}
    if not all(other.is_module(*_MAKE_NEW_TENSORS) for other in others):
        return False
    before: Node | None = conv
    for _ in range(_LONGEST_BRANCH):
        if before and before.inputs:
            before = graph.flow.makers.get(before.inputs[0])
            others -= {before}
    return not others


def fuse_activations(graph: Graph) -> Graph:
    """conv -> ReLU becomes conv(activation="relu"), if nothing else reads conv."""
    makers, private = graph.flow.makers, graph.private_values()
    changes: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if not ((activation := _activation(node)) and node.inputs[0] in private):
            continue
        conv = makers.get(node.inputs[0])
        if not (conv and conv.module and conv.is_module("FastConv2d")):
            continue
        if len(conv.inputs) == 1 or node.is_module("nn.ReLU"):  # oneDNN's, after a sum
            fused = replace(conv, module=conv.module.given(**activation))
            changes.update({conv: [_followed(fused, node)], node: []})
    return graph.replacing(changes)


def _activation(node: Node) -> dict[str, object]:
    """As torch.nn.functional and oneDNN both know it."""
    if node.is_module("nn.ReLU"):
        return {"activation": "relu"}
    if node.is_module("nn.ReLU6"):
        return {"activation": "hardtanh", "numbers": (0.0, 6.0)}
    if node.is_module("nn.LeakyReLU"):
        slope = float(node.arguments["negative_slope"])
        return {"activation": "leaky_relu", "numbers": (slope,)}
    return {}


def _followed(conv: Node, node: Node) -> Node:
    return replace(conv, outputs=node.outputs, layers=conv.layers + node.layers)

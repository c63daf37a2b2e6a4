"""Linear layers with no activation between them."""

from dataclasses import replace

import numpy as np

from caffe2torch.compiler.ir.graph import Graph, Node, Value
from caffe2torch.compiler.passes.folding import derived
from caffe2torch.compiler.passes.masks import rewritable_values


def merge_convolutions(graph: Graph) -> Graph:
    """conv -> 1x1 conv becomes one conv, where that has fewer MACs than the first."""
    private = rewritable_values(graph)
    hosts: dict[Value, tuple[Node, Node]] = {}  # the original, and as merged so far
    changes: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if not (node.is_module("nn.Conv2d") and node.arguments["groups"] == 1):
            continue
        original = merged = node
        if node.inputs[0] in hosts and node.inputs[0] in private and _narrows(node):
            original, host = hosts[node.inputs[0]]
            merged = _merged(host, node)
            changes.update({original: [merged], node: []})
        hosts[node.outputs[0]] = original, merged
    return graph.replacing(changes)


def _narrows(conv: Node) -> bool:
    """Whether it mixes each pixel's channels, and into no more of them."""
    arguments = conv.arguments
    return bool(
        arguments["kernel_size"] == arguments["stride"] == 1
        and arguments["padding"] == 0
        and arguments["out_channels"] <= arguments["in_channels"]
    )


def _merged(first: Node, second: Node) -> Node:
    assert first.module
    mix = second.weights["weight"].array[:, :, 0, 0].astype(np.float64)
    weight = first.weights["weight"]
    before, after = (
        conv.weights["bias"].array if "bias" in conv.weights else np.zeros(count)
        for conv, count in ((first, mix.shape[1]), (second, len(mix)))
    )
    return replace(
        first,
        module=first.module.given(out_channels=len(mix), bias=True),
        outputs=second.outputs,
        layers=first.layers + second.layers,
        macs=first.macs * len(mix) // mix.shape[1],
        weights={
            "weight": derived(weight, np.tensordot(mix, weight.array, 1).astype("f4")),
            "bias": derived(weight, mix @ before + after),
        },
    )

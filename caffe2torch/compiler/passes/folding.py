"""Per-channel arithmetic that a layer's own weights can absorb."""

from dataclasses import replace

import numpy as np

from caffe2torch.compiler.ir.graph import Graph, Node, Value, Weight
from caffe2torch.compiler.passes.masks import rewritable_values
from caffe2torch.formats.arrays import Array


def fold_norms(graph: Graph) -> Graph:
    """conv -> norm or Scale becomes one conv with a bias; likewise a linear layer."""
    private = rewritable_values(graph)
    hosts: dict[Value, tuple[Node, Node]] = {}  # the original, and as folded so far
    changes: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        if node.is_module("nn.Conv1d", "nn.Conv2d", "nn.Conv3d") or (
            node.is_module("nn.Linear") and len(node.outputs[0].shape) == 2
        ):
            hosts[node.outputs[0]] = node, node
        elif node.inputs and node.inputs[0] in hosts and node.inputs[0] in private:
            original, host = hosts[node.inputs[0]]
            if node.is_affine and node.affine and np.isfinite(node.affine.factor).all():
                folded = _folded(host, node, *node.affine)
                hosts[node.outputs[0]] = original, folded
                changes.update({original: [folded], node: []})
    return graph.replacing(changes)


def _folded(host: Node, node: Node, factor: Array, shift: Array) -> Node:
    assert host.module
    weight = host.weights["weight"]
    bias = host.weights["bias"].array if "bias" in host.weights else 0
    by_filter = np.asarray(factor, np.float32).reshape(
        -1, *[1] * (weight.array.ndim - 1)
    )
    return replace(
        host,
        module=host.module.given(bias=True),
        outputs=node.outputs,
        layers=host.layers + node.layers,
        weights={
            "weight": derived(weight, weight.array * by_filter),
            "bias": derived(weight, bias * factor + shift),
        },
    )


def derived(weight: Weight, array: Array) -> Weight:
    """New values, which no layer that shared the old ones shares."""
    return replace(weight.holding(array), slot=(weight.layer.key, id(array)))

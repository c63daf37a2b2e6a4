"""Weights so small that they only cost time."""

from dataclasses import replace

import numpy as np

from caffe2torch.compiler.ir.graph import Graph, Weight

TINY = 1e-18  # products of smaller values turn subnormal, and slow on many CPUs
NEGLIGIBLE = 1e-12  # of the layer's largest weight; float32 itself rounds at 1e-7


def zero_tiny_filters(graph: Graph) -> Graph:
    """What weight decay has left of unused filters becomes 0."""
    return graph.replacing(
        {
            node: [replace(node, weights={**node.weights, "weight": _cleaned(weight)})]
            for node in graph.nodes
            if node.role in ("conv", "linear")
            and (weight := node.weights.get("weight"))
        }
    )


def _cleaned(weight: Weight) -> Weight:
    sizes = np.abs(weight.array)
    tiny = (sizes > 0) & (sizes < min(TINY, NEGLIGIBLE * float(sizes.max())))
    return weight.holding(np.where(tiny, 0, weight.array)) if tiny.any() else weight

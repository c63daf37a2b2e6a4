"""Weights so small that they only cost time."""

from dataclasses import replace

import numpy as np

from caffe2torch.compiler.ir.graph import Graph, Weight

TINY = 1e-18  # products of smaller values turn subnormal, and slow on many CPUs
NEGLIGIBLE = 1e-12  # of the layer's largest weight; float32 itself rounds at 1e-7
_PART = 1 << 16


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
    # Few layers have any, and a search in parts stays within the CPU's cache.
    parts = np.array_split(weight.array.reshape(-1), 1 + weight.array.size // _PART)
    if not any(part[np.abs(part) < TINY].any() for part in parts):
        return weight
    sizes = np.abs(weight.array)
    tiny = (sizes > 0) & (sizes < min(TINY, NEGLIGIBLE * float(sizes.max())))
    return weight.holding(np.where(tiny, 0, weight.array)) if tiny.any() else weight

"""Modules that compute the same values in less time."""

import math
from dataclasses import replace

from caffe2torch.graph import Graph, Node, module

# Winograd's method costs, in multiply-adds of a direct convolution. They were fitted
# on a CPU with AVX2.
PRODUCT = 1.15  # each of its own multiply-adds
FILTER_READ = 12  # each value of its larger filters, read once a band
TRANSFORM = 85  # each value of a tile, on the way in or out
OVERHEAD = 3e7  # its extra calls
WORTHWHILE = 0.8  # of the direct cost; the rest is a margin for other machines


def use_fast_modules(graph: Graph) -> Graph:
    """Stock modules become the runtime's channels-last forms of them."""
    changes = {}
    for node in graph.nodes:
        if node.is_module("nn.Conv2d"):
            fast = module("FastConv2d", **node.arguments, tile=_tile(node))
        elif node.module and node.is_module("PyramidConv2d"):
            fast = node.module.given(tile=_tile(node))
        elif node.is_module("nn.LocalResponseNorm") and node.arguments["k"] > 0:
            fast = module("FastLRN", **node.arguments)
        else:
            continue
        changes[node] = [replace(node, module=fast)]
    return graph.replacing(changes)


def _tile(conv: Node) -> int:
    """Winograd's cheapest tile for one picture of the declared size, or 0."""
    arguments = {"stride": 1, "groups": 1, "padding": 0, **conv.arguments}
    dilation = arguments["dilation"]
    if not (
        arguments["kernel_size"] == 3
        and arguments["stride"] == arguments["groups"] == 1
        and isinstance(dilation, int)
        and isinstance(arguments["padding"], int)
        and arguments["padding"] <= dilation
    ):
        return 0
    inputs, (_, outputs, *size) = arguments["in_channels"], conv.outputs[0].shape
    costs = {0: WORTHWHILE * 9 * inputs * outputs * math.prod(size)}
    for tile in (3, 4, 5):
        tiles = math.prod(math.ceil(n / (tile * dilation)) * dilation for n in size)
        products = inputs * outputs * (PRODUCT * tiles + FILTER_READ)
        transforms = TRANSFORM * tiles * (inputs + outputs)
        costs[tile] = (tile + 2) ** 2 * (products + transforms) + OVERHEAD
    return min(costs, key=costs.__getitem__)

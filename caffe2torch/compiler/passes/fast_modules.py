"""Modules that compute the same values in less time."""

import math
from dataclasses import replace

import numpy as np

from caffe2torch.compiler.ir.graph import Graph, Node, Weight, module
from caffe2torch.compiler.passes.masks import before_masks
from caffe2torch.compiler.passes.sizes import is_fixed_interp

LARGE_MAP = 2**23  # values, from which the runtime asks for huge pages

# Winograd's method costs, in MACs of a direct convolution. They were fitted
# on a CPU with AVX-512.
PRODUCT = 1.05  # each of its own MACs
FILTER_READ = 52  # each value of its larger filters, if that outlasts its products
TRANSFORM = 50  # each value of a tile, on the way in or out
OVERHEAD = 1.5e7  # its extra calls
WORTHWHILE = 0.8  # of the direct cost; the rest is a margin for other machines


def use_fast_modules(graph: Graph) -> Graph:
    """Stock modules become the runtime's channels-last forms of them."""
    delicate = before_masks(graph)
    return graph.replacing({x: [_faster(x)] for x in graph.nodes if x not in delicate})


def _faster(node: Node) -> Node:
    arguments = node.arguments
    if node.module and node.is_module("PyramidConv2d"):
        return replace(node, module=node.module.given(tile=_tile(node)))
    if node.is_module("nn.Conv2d"):
        fast = module("FastConv2d", **{**arguments, "tile": _tile(node)})
        return replace(node, module=fast, weights=_channels_last(node))
    if is_fixed_interp(node) and _is_large(node):
        return replace(node, module=module("FastUpsample", arguments["size"]))
    if node.is_module("Interp") and arguments["shrink"] == 1 and _is_large(node):
        return replace(node, module=module("FastUpsample", zoom=arguments["zoom"]))
    if node.is_module("LRN") and arguments["k"] > 0:
        return replace(node, module=module("FastLRN", **arguments))
    if node.is_module("nn.Mish"):
        return replace(node, module=module("FastMish"))
    return node


def _is_large(node: Node) -> bool:
    shape = node.outputs[0].shape
    return len(shape) == 4 and math.prod(shape[1:]) >= LARGE_MAP


def _channels_last(conv: Node) -> dict[str, Weight]:
    """Layers that shared their filters still do."""
    weight = conv.weights["weight"]
    array = np.ascontiguousarray(weight.array.transpose(0, 2, 3, 1))
    weight = replace(weight.holding(array), slot=f"{weight.slot!r} channels-last")
    return {**conv.weights, "weight": weight}


def _tile(conv: Node) -> int:
    """Winograd's cheapest tile for one image of the declared size, or 0."""
    arguments = {"stride": 1, "groups": 1, "padding": 0, **conv.arguments}
    kernel, dilation = arguments["kernel_size"], arguments["dilation"]
    if not (
        kernel in (3, 5)
        and arguments["stride"] == arguments["groups"] == 1
        and isinstance(dilation, int)
        and isinstance(arguments["padding"], int)
        and arguments["padding"] <= kernel // 2 * dilation
    ):
        return 0
    inputs, (_, outputs, *size) = arguments["in_channels"], conv.outputs[0].shape
    costs = {0: WORTHWHILE * kernel**2 * inputs * outputs * math.prod(size)}
    for side in (5, 6, 7):
        tile = side - kernel + 1
        tiles = math.prod(math.ceil(n / (tile * dilation)) * dilation for n in size)
        products = inputs * outputs * max(PRODUCT * tiles, FILTER_READ)
        transforms = TRANSFORM * tiles * (inputs + outputs)
        costs[tile] = side**2 * (products + transforms) + OVERHEAD
    return min(costs, key=costs.__getitem__)

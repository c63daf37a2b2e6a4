"""Modules that compute the same values in less time."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from caffe2torch.compiler.ir.graph import Graph, Module, Node, Value, module
from caffe2torch.formats.arrays import Array

# A matrix product beats a 1x1 convolution up to this many pixels. A larger kernel's
# windows must first be copied, which pays if the filters are this much more to copy.
SMALL_MAP = 2000
FILTERS_A_PIXEL = 1.5

# Winograd's method costs, in MACs of a direct convolution. They were fitted
# on CPUs with AVX2 and with AVX-512.
PRODUCT = 1.15  # each of its own MACs
FILTER_READ = 12  # each value of its larger filters, read once a band
TRANSFORM = 120  # each value of a tile, on the way in or out
OVERHEAD = 3e7  # its extra calls
WORTHWHILE = 0.8  # of the direct cost; the rest is a margin for other machines


def use_fast_modules(graph: Graph) -> Graph:
    """Stock modules become the runtime's channels-last forms of them."""
    delicate = set(graph.flow.upstream(_masks(graph)))
    return graph.replacing({x: [_faster(x, x in delicate)] for x in graph.nodes})


def _masks(graph: Graph) -> list[Value]:
    """Winograd's rounding before a pooling mask would move values to other pixels."""
    return [
        value
        for layer, values in graph.tops.items()
        for top, value in zip(layer.tops, values, strict=True)
        if layer.holds(top) == "pixels" and graph.flow.readers.get(value)
    ]


def _faster(node: Node, is_delicate: bool) -> Node:
    arguments = node.arguments
    if node.is_module("nn.Conv2d") and _is_small_product(node):
        kept = {k: x for k, x in arguments.items() if k not in ("dilation", "groups")}
        matrix = module("MatrixConv2d", **kept)
        return _laid_out(
            node, matrix, lambda w: w.transpose(2, 3, 1, 0).reshape(-1, len(w))
        )
    if node.module and node.is_module("PyramidConv2d"):
        tile = 0 if is_delicate else _tile(node)
        return replace(node, module=node.module.given(tile=tile))
    if node.is_module("nn.Conv2d"):
        tile = 0 if is_delicate else _tile(node)
        fast = module("FastConv2d", **{**arguments, "tile": tile})
        return _laid_out(node, fast, lambda w: w.transpose(0, 2, 3, 1))
    if node.is_module("LRN") and arguments["k"] > 0:
        return replace(node, module=module("FastLRN", **arguments))
    if node.is_module("nn.Mish"):
        return replace(node, module=module("FastMish"))
    return node


def _laid_out(conv: Node, fast: Module, arrange: Callable[[Array], Array]) -> Node:
    """Layers that shared their filters still do, if they take the same layout."""
    weight = conv.weights["weight"]
    array = np.ascontiguousarray(arrange(weight.array))
    weight = replace(weight.holding(array), slot=f"{weight.slot!r} in {fast.name}")
    return replace(conv, module=fast, weights={**conv.weights, "weight": weight})


def _is_small_product(conv: Node) -> bool:
    arguments = conv.arguments
    window = (arguments[name] for name in ("kernel_size", "stride", "padding"))
    if not (
        arguments["dilation"] == arguments["groups"] == 1
        and all(isinstance(size, int) for size in window)
    ):
        return False
    pixels = math.prod(conv.outputs[0].shape[2:])
    if arguments["kernel_size"] == 1:
        return pixels <= SMALL_MAP
    return FILTERS_A_PIXEL * pixels <= arguments["out_channels"] and not _tile(conv)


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
        products = inputs * outputs * (PRODUCT * tiles + FILTER_READ)
        transforms = TRANSFORM * tiles * (inputs + outputs)
        costs[tile] = side**2 * (products + transforms) + OVERHEAD
    return min(costs, key=costs.__getitem__)

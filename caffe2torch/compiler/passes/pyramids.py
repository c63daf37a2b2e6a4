"""The convolution after a pooling pyramid, whose input is mostly resized bins."""

import math
from dataclasses import replace

import numpy as np

from caffe2torch.compiler.ir.graph import Graph, Node, Value, module
from caffe2torch.compiler.passes.folding import derived
from caffe2torch.compiler.passes.masks import rewritable_values
from caffe2torch.compiler.passes.sizes import is_fixed_interp


def convolve_bins_before_resizing(graph: Graph) -> Graph:
    """conv(concat(x, resize(bins), ...)) becomes PyramidConv2d(x, bins, ...).

    A convolution over a concatenation is the sum of the convolutions of its parts.
    """
    makers, private = graph.flow.makers, rewritable_values(graph)
    changes: dict[Node, list[Node]] = {}
    for conv in filter(_keeps_size, graph.nodes):
        concat = makers.get(conv.inputs[0])
        if not concat or concat.role != "concat" or conv.inputs[0] not in private:
            continue
        resizes = {
            part: makers[part]
            for part in concat.inputs
            if part in private and part in makers and _resizes_bins(makers[part])
        }
        rest = [part for part in concat.inputs if part not in resizes]
        by_channel = concat.inputs[0].shape[1] < concat.outputs[0].shape[1]
        if resizes and len(rest) == 1 and by_channel:
            changes.update({node: [] for node in (concat, *resizes.values())})
            changes[conv] = [_merged(conv, concat, rest[0], resizes)]
    return graph.replacing(changes)


def _keeps_size(conv: Node) -> bool:
    if not conv.is_module("nn.Conv2d"):
        return False
    kernel, dilation = conv.arguments["kernel_size"], conv.arguments["dilation"]
    return (
        conv.arguments["stride"] == conv.arguments["groups"] == 1
        and isinstance(kernel, int)
        and isinstance(dilation, int)
        and kernel % 2 == 1
        and conv.arguments["padding"] == kernel // 2 * dilation
    )


def _resizes_bins(node: Node) -> bool:
    return bool(
        (is_fixed_interp(node) or node.is_module("InterpLike"))
        and 4 * math.prod(node.inputs[0].shape[2:])
        <= math.prod(node.outputs[0].shape[2:])
    )


def _merged(conv: Node, concat: Node, x: Value, resizes: dict[Value, Node]) -> Node:
    weight = conv.weights["weight"]
    ends = np.cumsum([part.shape[1] for part in concat.inputs])
    filters = dict(
        zip(concat.inputs, np.split(weight.array, ends[:-1], 1), strict=True)
    )
    for_bins = np.concatenate([filters[part] for part in resizes], axis=1)
    kept = ("out_channels", "kernel_size", "dilation", "bias")
    arguments = {name: conv.arguments[name] for name in kept}
    return replace(
        conv,
        module=module("PyramidConv2d", x.shape[1], for_bins.shape[1], **arguments),
        inputs=(x, *(resize.inputs[0] for resize in resizes.values())),
        layers=sum((node.layers for node in (*resizes.values(), concat, conv)), ()),
        weights={
            **conv.weights,
            "weight": derived(
                weight, np.ascontiguousarray(filters[x].transpose(0, 2, 3, 1))
            ),
            "bin_weight": derived(weight, for_bins.transpose(1, 2, 3, 0)),
        },
    )

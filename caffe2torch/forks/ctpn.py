"""CTPN, whose layers the forks that read text have taken over."""

import math

import numpy as np

from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.compiler.layers.python_settings import feat_stride, python_settings
from caffe2torch.formats.arrays import Array
from caffe2torch.plugin import (
    MOVES,
    LayerContext,
    Traits,
    Value,
    Weight,
    converts,
    dimensions,
    method,
    module,
)

ANCHORS = 10


@converts("Transpose", traits=MOVES)
def transpose(layer: LayerContext, x: Value) -> Value:
    """`Tensor.permute`."""
    order = layer.fields.transpose_param.dim
    refuse_in_place(layer)
    if sorted(order) != list(range(len(x.shape))):
        raise layer.error(
            f"needs transpose_param to give each axis of {x.name!r} "
            f"({dimensions(x.shape)}) once, as a dim."
        )
    shape = [x.shape[axis] for axis in order]
    return layer.expression(method(x, "permute", *order), shape, "reshape")


@converts("Reverse", traits=MOVES)
def reverse(layer: LayerContext, x: Value) -> Value:
    """`Tensor.flip`."""
    axis = layer.fields.reverse_param.axis
    refuse_in_place(layer)
    if axis < 0:
        raise layer.error("has a negative axis, which the fork refuses. Count from 0.")
    return layer.expression(method(x, "flip", layer.axis(axis, x)), x.shape)


@converts("Lstm", traits=Traits(bottoms={1: "cont"}))
def lstm(layer: LayerContext, x: Value, marks: Value | None = None) -> Value:
    """Junhyuk Oh's LSTM, as his CUDA code computes it: `nn.LSTM`."""
    p = layer.fields.lstm_param
    layer.expect_rank(x, 3, 4)
    if p.clipping_threshold > 0 and layer.options.phase == "train":
        raise layer.error(
            "sets clipping_threshold, so its backward pass is not the derivative. "
            "Remove it, and set the solver's clip_gradients instead."
        )
    width, features = positive(layer, p, "num_output"), math.prod(x.shape[2:])
    inner = layer.weight([4 * width, features], p.weight_filler)
    hidden = layer.weight([4 * width, width], p.weight_filler)
    bias = layer.weight([4 * width], p.bias_filler)
    shape = (*x.shape[:2], width)
    macs = math.prod(shape) * 4 * (features + width)
    if marks is None:
        zeros = layer.constant(np.zeros(4 * width, np.float32))
        weights = {
            "weight_ih_l0": _in_torch_order(inner),
            "weight_hh_l0": _in_torch_order(hidden),
            "bias_ih_l0": _in_torch_order(bias),
            "bias_hh_l0": zeros,
        }
        steps = module("SequenceLSTM", features, width)
        return layer.module(steps, x, shape=shape, weights=weights, macs=macs)
    if x.shape[1] != 1 or marks.shape != (x.shape[0], *[1] * (len(marks.shape) - 1)):
        raise layer.error(
            f"takes {marks.name!r} only with one sequence, as one mark a step, but it "
            f"is {dimensions(marks.shape)} and {x.name!r} is {dimensions(x.shape)}."
        )
    column = method(marks, "reshape", -1, 1)
    cont = layer.expression(column, x.shape[:2], "reshape", "cont")
    weights = {"input.weight": inner, "hidden.weight": hidden, "input.bias": bias}
    steps = module("CaffeLSTM", features, width)
    return layer.module(steps, x, cont, shape=shape, weights=weights, macs=macs)


def _in_torch_order(weight: Weight) -> Weight:
    def swapped(array: Array) -> Array:
        write, keep, third, fourth = np.split(array, 4)
        return np.concatenate([write, keep, fourth, third])

    return weight.holding(
        swapped(weight.array), lambda values, _: {weight.slot: swapped(values)}
    )


@converts(
    "layers.text_proposal_layer.ProposalLayer",
    traits=Traits(bottoms={0: "fractions", 1: "offsets", 2: "im_info"}),
)
def text_proposal(
    layer: LayerContext, scores: Value, deltas: Value, im_info: Value
) -> tuple[Value, ...]:
    """CTPN's slices of text, one for every anchor, and their scores."""
    stride = feat_stride(layer, python_settings(layer, "feat_stride"))
    layer.expect_rank(scores, 4)
    for x in (scores, deltas):
        if x.shape != (shape := (1, 2 * ANCHORS, *scores.shape[2:])):
            raise layer.error(
                f"takes one image and has {ANCHORS} anchors, so {x.name!r} must be "
                f"{dimensions(shape)}, not {dimensions(x.shape)}."
            )
    if math.prod(im_info.shape) < 2:
        raise layer.error(f"needs the image's height and width in {im_info.name!r}.")
    count, propose = (
        ANCHORS * math.prod(scores.shape[2:]),
        module("TextProposal", stride),
    )
    return layer.node(
        (scores, deltas, im_info), [(count, 4), (count, 1)], module=propose
    )

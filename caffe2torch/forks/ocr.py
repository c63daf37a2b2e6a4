"""caffe_ocr and crnn.caffe, which read lines of text."""

import math
from dataclasses import replace

from caffe2torch.compiler.layers.numbers import positive, shortest
from caffe2torch.plugin import (
    ALIGNED,
    LOSS,
    LayerContext,
    Message,
    Traits,
    Value,
    Weight,
    converts,
    dimensions,
    layer_type,
    module,
)

_MOST_STEPS = 1000

layer_type(
    "WarpCTCLoss",
    traits=LOSS,
    refusal="its loss is not built in. Convert the deploy prototxt, and use nn.CTCLoss",
)


@converts("ContinuationIndicator", traits=Traits(tops={0: "cont"}))
def continuation_indicator(layer: LayerContext) -> Value:
    """An LSTM's marks for sequences that all start at the first step."""
    p = layer.fields.continuation_indicator_param
    shape = positive(layer, p, "time_step"), positive(layer, p, "batch_size")
    return layer.module(module("SequenceMarks", *shape), shape=shape)


def _decoder_traits(fields: Message) -> Traits:
    scores = len(fields.bottom) > 1
    return Traits(
        discrete=True, metric=scores, bottoms={1: "classes"} if scores else {}
    )


@converts("CTCGreedyDecoder", traits=_decoder_traits)
def ctc_greedy_decoder(
    layer: LayerContext, x: Value, labels: Value | None = None
) -> Value:
    """Each line's classes without blanks and repeats, or with labels two accuracies."""
    p = layer.fields.ctc_decoder_param
    layer.expect_rank(x, 3)
    steps, lines, classes = x.shape
    how = (classes - 1 if p.blank_index < 0 else p.blank_index, p.ctc_merge_repeated)
    if labels is None:
        decode = module("CTCGreedyDecoder", *how)
        return layer.module(decode, x, shape=(lines, steps, 1, 1))
    if labels.shape[:1] != (lines,):
        raise layer.error(
            f"needs a row of labels for each of {lines} lines, but {labels.name!r} is "
            f"{dimensions(labels.shape)}."
        )
    return layer.module(module("CTCAccuracy", *how), x, labels, shape=(1, 2, 1, 1))


@converts("DenseBlock", traits=ALIGNED)
def dense_block(layer: LayerContext, x: Value) -> Value:
    """A whole block of DenseNet, with or without bottlenecks."""
    p = layer.fields.denseblock_param
    layer.expect_rank(x, 4)
    p.ignore("dropout_amount")
    if p.use_dropout and layer.options.phase == "train":
        raise layer.error("drops values in cuDNN's own way. Set use_dropout to false.")
    count, growth = (
        positive(layer, p, "numTransition"),
        positive(layer, p, "growthRate"),
    )
    if count > _MOST_STEPS:
        raise layer.error(f"has more than {_MOST_STEPS} transitions, the limit.")
    channels = x.shape[1] + count * growth
    shape = layer.value(layer.source.name, (x.shape[0], channels, *x.shape[2:])).shape
    inputs = list(range(x.shape[1], channels, growth))
    weights = _dense_weights(layer, inputs, growth, p.use_BC)
    if layer.weight([1]).array.item() not in (0, 1):
        raise layer.error(
            "was trained on a CPU, which saves sums that the fork's GPU code takes for "
            "averages. Divide its statistics by its last blob, and set that to 1."
        )
    momentum = shortest(p.moving_average_fraction)
    block = module("DenseLayers", x.shape[1], count, growth, p.use_BC, momentum)
    filters = sum(w.array.size for w in weights.values() if w.array.ndim == 4)
    macs = filters * x.shape[0] * math.prod(x.shape[2:])
    return layer.module(block, x, shape=shape, weights=weights, macs=macs)


def _dense_weights(
    layer: LayerContext, inputs: list[int], growth: int, bottleneck: bool
) -> dict[str, Weight]:
    """The blobs come by kind, and within a kind by step."""
    p, weights = layer.fields.denseblock_param, {}
    wide = [4 * growth] * len(inputs)
    # Each filter's place in its step, its inputs, outputs and side, and one norm's.
    groups = [(2, inputs, growth, 3, 0, inputs)]
    if bottleneck:
        groups = [(5, wide, growth, 3, 0, inputs), (2, inputs, wide[0], 1, 3, wide)]
    for conv, widths, outputs, side, norm, sizes in groups:
        for step, width in enumerate(widths):
            filters = layer.weight((outputs, width, side, side), p.Filter_Filler)
            weights[f"{step}.{conv}.weight"] = _mirrored(filters)
        for name, filler, fill in (
            ("weight", p.BN_Scaler_Filler, 0),
            ("bias", p.BN_Bias_Filler, 0),
            ("running_mean", None, 0),
            ("running_var", None, 1),
        ):
            for step, size in enumerate(sizes):
                blob = layer.weight((1, size, 1, 1), filler, fill).reshaped(size)
                weights[f"{step}.{norm}.{name}"] = replace(
                    blob, is_buffer=filler is None
                )
    return weights


def _mirrored(filters: Weight) -> Weight:
    """The fork convolves in the strict sense, where Caffe and torch correlate."""
    return filters.holding(
        filters.array[..., ::-1, ::-1].copy(),
        lambda values, _: {filters.slot: values[..., ::-1, ::-1]},
    )

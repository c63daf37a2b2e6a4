"""caffe_ocr and crnn.caffe, which read lines of text."""

from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.plugin import (
    LOSS,
    LayerContext,
    Message,
    Traits,
    Value,
    converts,
    dimensions,
    layer_type,
    module,
)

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

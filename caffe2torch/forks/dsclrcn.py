"""DSCLRCN, which sweeps an LSTM along the rows and columns of a map."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from caffe2torch.compiler.ir.expressions import Attribute, Expr, Index
from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.layers.losses import check_counts, loss_top
from caffe2torch.compiler.layers.recurrent import dense_recurrence
from caffe2torch.dialects.clues import kind, sets
from caffe2torch.dialects.topics import STOCK
from caffe2torch.plugin import (
    MOVES,
    LayerContext,
    Traits,
    Value,
    call,
    converts,
    dimensions,
    method,
    module,
    topic,
)

_OWN_TYPES = kind("SRNNFormat", "SpatialTransformer", "NSSLoss")
_LSTM_FIELDS = ("lstm_additional_forget_bias", "static_input_only_start")
_QUARTER_TURNS = {"NOROTATE": 0, "ROTATE90": 1, "ROTATE180": 2, "ROTATE270": 3}

topic(
    "LSTM",
    "dsclrcn",
    proofs=[(sets(*_LSTM_FIELDS, within="recurrent_param"), "dsclrcn")],
)
topic("Normalize", hints=[(_OWN_TYPES, STOCK)])
topic("norm_param", "dsclrcn", hints=[(_OWN_TYPES, "dsclrcn")])


@converts("LSTM", meaning="dsclrcn")
def context_lstm(
    layer: LayerContext, x: Value, cont: Value, *rest: Value
) -> Sequence[Value]:
    """Adds to the forget gate, and may take its static input at the first step only."""
    p = layer.fields.recurrent_param
    return dense_recurrence(
        layer,
        "ContextLSTM",
        (x, cont, *rest),
        forget_bias=p.lstm_additional_forget_bias,
        static_once=p.static_input_only_start,
    )


@converts("SpatialTransformer", traits=MOVES)
def flip_and_turn(layer: LayerContext, x: Value, *others: Value) -> Value:
    """DSCLRCN's `Tensor.flip` and `Tensor.rot90`, not the learned warp of that name."""
    if others:
        raise layer.error(
            "has a second bottom, so it is a learned warp, in which forks differ. "
            "Define it in a file, and pass that with --plugin."
        )
    p = layer.fields.spatialtransformer_param
    layer.expect_rank(x, 4)
    refuse_in_place(layer)
    turns, undoes = _QUARTER_TURNS[p.rotate], p.operation == "UNTRANSFORM"
    steps: list[tuple[Expr, ...]] = [("flip", 3)] * p.mirror
    steps += [("rot90", turns if undoes else -turns, (2, 3))] * bool(turns)
    y: Expr = x
    for step in reversed(steps) if undoes else steps:
        y = method(y, *step)
    size = x.shape[:1:-1] if turns % 2 else x.shape[2:]
    return layer.expression(y, (*x.shape[:2], *size), "reshape")


@dataclass(frozen=True, eq=False)
class _Height(Value):
    """A blob that holds a map's height. Its readers look at the map, and so export."""

    of: Value


@converts("SRNNFormat", traits=replace(MOVES, tops={1: "cont"}))
def rows_as_sequences(
    layer: LayerContext, x: Value, height: Value | None = None
) -> list[Value]:
    """Makes a sequence of each row of a map, or a map of such sequences."""
    if layer.fields.srnnformat_param.operation == "UNFORMAT":
        return [_sequences_as_rows(layer, x, height)]
    if height:
        raise layer.error("takes a second bottom only with `operation: UNFORMAT`.")
    layer.expect_rank(x, 4)
    batch, channels, rows, steps = x.shape
    shape = (steps, batch * rows, channels)
    turned = method(method(x, "permute", 3, 0, 2, 1), "flatten", 1, 2)
    sequences = layer.expression(turned, shape, "reshape")
    cont = layer.expression(call("unbroken", sequences), shape[:2], part="cont")
    count = layer.expression(method(x, "new_full", (), _height(x)), (), part="height")
    height = _Height(count.name, (), x)
    layer.nodes[-1] = replace(layer.nodes[-1], outputs=(height,))
    return [sequences, cont, height]


def _sequences_as_rows(layer: LayerContext, x: Value, height: Value | None) -> Value:
    layer.expect_rank(x, 3)
    if not isinstance(height, _Height):
        raise layer.error(
            "needs a second bottom that is the third top of an SRNNFormat layer."
        )
    (steps, count, channels), rows = x.shape, height.of.shape[2]
    if count % rows:
        raise layer.error(
            f"cannot make maps of {rows} rows from {x.name!r} ({dimensions(x.shape)})."
        )
    maps = method(x, "unflatten", 1, (-1, _height(height.of)))
    shape = (count // rows, channels, rows, steps)
    return layer.expression(method(maps, "permute", 1, 3, 2, 0), shape, "reshape")


def _height(x: Value) -> Expr:
    return Index(Attribute(x, "shape"), 2)


@converts("NSSLoss", traits=Traits(loss=True, bottoms={1: "flags"}))
def nss_loss(layer: LayerContext, saliency: Value, fixations: Value) -> Value:
    """Minus a map's mean at the fixations. An MVN before it standardises the map."""
    check_counts(layer, saliency, fixations)
    if saliency.shape[1:2] != (1,):
        raise layer.error(
            f"takes one channel, but {saliency.name!r} is {dimensions(saliency.shape)}."
        )
    return loss_top(layer, module("NSSLoss"), saliency, fixations)

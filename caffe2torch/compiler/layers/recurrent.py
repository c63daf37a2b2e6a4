"""Layers that step through time."""

import math
from collections.abc import Sequence

from caffe2torch.compiler.ir.graph import Module, Value, Weight, module
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.errors import dimensions
from caffe2torch.formats.arrays import Shape
from caffe2torch.net.traits import Traits

RECURRENT = Traits(bottoms={1: "cont", 2: "offsets", 3: "offsets", 4: "offsets"})


def expect_shape(layer: LayerContext, x: Value, shape: Shape) -> None:
    if x.shape != shape:
        raise layer.error(
            f"needs {x.name!r} to be {dimensions(shape)}, but it is "
            f"{dimensions(x.shape)}. Time comes first, and then the batch."
        )


def static_input(
    layer: LayerContext, rest: Sequence[Value], states: int
) -> Value | None:
    """The bottom between `cont` and the exposed state, if there is one."""
    exposed = states * layer.fields.recurrent_param.expose_hidden
    if len(rest) - exposed not in (0, 1):
        raise layer.error(
            f"takes {2 + exposed} bottoms, or one more with a static input, not "
            f"{2 + len(rest)}. The state is among them only with expose_hidden."
        )
    return rest[0] if len(rest) > exposed else None


def unroll(
    layer: LayerContext,
    recurrence: Module,
    weights: dict[str, Weight],
    bottoms: Sequence[Value],
    features: Shape,
) -> tuple[Value, ...]:
    x, cont, *rest = bottoms
    layer.fields.recurrent_param.ignore("debug_info")
    expect_shape(layer, cont, x.shape[:2])
    given = rest[1:] if "static.weight" in weights else rest
    for state in given:
        expect_shape(layer, state, (1, x.shape[1], *features))
    shapes = [(*x.shape[:2], *features), *(state.shape for state in given)]
    return layer.node(bottoms, shapes, module=recurrence, weights=weights)


@converts("LSTM", "RNN", traits=RECURRENT)
def recurrent(
    layer: LayerContext, x: Value, cont: Value, *rest: Value
) -> Sequence[Value]:
    """Caffe's cells, with their static input and their carried or exposed state."""
    name = "CaffeLSTM" if layer.source.type == "LSTM" else "CaffeRNN"
    return dense_recurrence(layer, name, (x, cont, *rest))


def dense_recurrence(
    layer: LayerContext, name: str, bottoms: Sequence[Value], **arguments: object
) -> Sequence[Value]:
    x, _, *rest = bottoms
    p, is_lstm = layer.fields.recurrent_param, layer.source.type == "LSTM"
    if len(x.shape) < 3:
        raise layer.error(
            f"takes time, batch and features, but {x.name!r} is {dimensions(x.shape)}."
        )
    width, features, static_features = p.num_output, math.prod(x.shape[2:]), 0
    gates = 4 * width if is_lstm else width
    weights = {
        "input.weight": layer.weight([gates, features], p.weight_filler),
        "input.bias": layer.weight([gates], p.bias_filler),
    }
    if static := static_input(layer, rest, 2 if is_lstm else 1):
        if static.shape[:1] != x.shape[1:2]:
            raise layer.mismatch(x, static)
        static_features = math.prod(static.shape[1:])
        weights["static.weight"] = layer.weight(
            [gates, static_features], p.weight_filler
        )
    weights["hidden.weight"] = layer.weight([gates, width], p.weight_filler)
    if not is_lstm:
        weights["output.weight"] = layer.weight([width, width], p.weight_filler)
        weights["output.bias"] = layer.weight([width], p.bias_filler)
    cell = module(name, features, width, static_features, **arguments)
    return unroll(layer, cell, weights, bottoms, (width,))

"""Layers that step through time, from a net's first call on, or across a map."""

from collections.abc import Callable

import numpy as np

from caffe2torch.reference.context import Array, Context, computes


def logistic(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def times(x: Array, matrix: Array) -> Array:
    return np.asarray(x @ matrix.reshape(-1, x.shape[-1]).T)


def split_rest(
    layer: Context, rest: tuple[Array, ...], count: int, shape: tuple[int, ...]
) -> tuple[list[Array], list[Array]]:
    """The static input, if any, and the first state without its time axis."""
    if layer.fields.recurrent_param.expose_hidden:
        return list(rest[:-count]), [state[0] for state in rest[-count:]]
    return list(rest), [np.zeros(shape)] * count


def _dense_inputs(
    layer: Context, x: Array, rest: tuple[Array, ...], count: int
) -> tuple[Array, list[Array], list[Array]]:
    """The inputs' part of each step, the first state, and the blobs that are left."""
    shape = (x.shape[1], layer.fields.recurrent_param.num_output)
    statics, state = split_rest(layer, rest, count, shape)
    weight, bias, *blobs = layer.blobs
    drive = times(x.reshape(*x.shape[:2], -1), weight) + bias.ravel()
    for static in statics:
        drive += times(static.reshape(len(static), -1), blobs.pop(0))
    return drive, state, blobs


def lstm_steps(
    drive: Array,
    cont: Array,
    h: Array,
    c: Array,
    feedback: Callable[[Array, Array], Array],
) -> list[Array]:
    outputs = []
    for now, flags in zip(drive, cont, strict=True):
        flags = np.expand_dims(flags, tuple(range(1, h.ndim)))
        i, f, o, g = np.split(now + feedback(flags * h, c), 4, axis=1)
        c = flags * logistic(f) * c + logistic(i) * np.tanh(g)
        h = logistic(o) * np.tanh(c)
        outputs.append(h)
    return [np.array(outputs), h[None], c[None]]


@computes("LSTM")
def lstm(layer: Context, x: Array, cont: Array, *rest: Array) -> list[Array]:
    drive, (h, c), (weight,) = _dense_inputs(layer, x, rest, 2)
    return lstm_steps(drive, cont, h, c, lambda h, _: times(h, weight))


@computes("RNN")
def rnn(layer: Context, x: Array, cont: Array, *rest: Array) -> list[Array]:
    drive, (h,), (hidden, output, bias) = _dense_inputs(layer, x, rest, 1)
    outputs = []
    for now, flags in zip(drive, cont, strict=True):
        h = np.tanh(now + times(flags[:, None] * h, hidden))
        outputs.append(np.tanh(times(h, output) + bias.ravel()))
    return [np.array(outputs), h[None]]

"""Layers that step through time, from a net's first call on, or across a map."""

from collections.abc import Callable

import numpy as np

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.message import Message
from caffe2torch.reference.convolution import Taps, correlate
from caffe2torch.reference.forward import Context, computes
from caffe2torch.reference.windows import spatial


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _times(x: Array, matrix: Array) -> Array:
    return np.asarray(x @ matrix.reshape(-1, x.shape[-1]).T)


def _split_rest(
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
    statics, state = _split_rest(layer, rest, count, shape)
    weight, bias, *blobs = layer.blobs
    drive = _times(x.reshape(*x.shape[:2], -1), weight) + bias.ravel()
    for static in statics:
        drive += _times(static.reshape(len(static), -1), blobs.pop(0))
    return drive, state, blobs


def _lstm_steps(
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
        c = flags * _sigmoid(f) * c + _sigmoid(i) * np.tanh(g)
        h = _sigmoid(o) * np.tanh(c)
        outputs.append(h)
    return [np.array(outputs), h[None], c[None]]


@computes("LSTM")
def lstm(layer: Context, x: Array, cont: Array, *rest: Array) -> list[Array]:
    drive, (h, c), (weight,) = _dense_inputs(layer, x, rest, 2)
    return _lstm_steps(drive, cont, h, c, lambda h, _: _times(h, weight))


@computes("RNN")
def rnn(layer: Context, x: Array, cont: Array, *rest: Array) -> list[Array]:
    drive, (h,), (hidden, output, bias) = _dense_inputs(layer, x, rest, 1)
    outputs = []
    for now, flags in zip(drive, cont, strict=True):
        h = np.tanh(now + _times(flags[:, None] * h, hidden))
        outputs.append(np.tanh(_times(h, output) + bias.ravel()))
    return [np.array(outputs), h[None]]


def _gate_maps(p: Message, x: Array, filters: Array) -> Array:
    """A convolution over the last three axes."""
    kernel, pad = spatial(p, "kernel_size", 2), spatial(p, "pad", 2)
    taps = Taps(kernel, spatial(p, "stride", 2, 1), pad, spatial(p, "dilation", 2, 1))
    y = correlate(x.reshape(-1, *x.shape[-3:]), [filters], taps, p.group)
    return y.reshape(x.shape[:-3] + y.shape[1:])


@computes("ConvLSTM")
def conv_lstm(layer: Context, x: Array, cont: Array, *rest: Array) -> list[Array]:
    debug, blocks = layer.fields.lstm_debug_param, layer.fields.lstm_conv_param
    for_input = next(p for p in blocks if p.type != "hidden")
    for_hidden = next(p for p in blocks if p.type != "input")
    shape = (x.shape[1], for_hidden.num_output, *x.shape[3:])
    statics, (h, c) = _split_rest(layer, rest, 2, shape)
    blobs, drive = list(layer.blobs), np.zeros((len(x), 1, 1, 1, 1))
    for source in [] if debug.ignore_x else [x, *statics]:
        drive = drive + _gate_maps(for_input, source, blobs.pop(0))
    filters, *blobs = blobs[2:-2]
    if for_hidden.bias_term:
        drive = drive + blobs.pop(0).reshape(-1, 1, 1)
    spanned = range(debug.axis_hadamard, debug.axis_hadamard + debug.num_axes_hadamard)
    spread = [n if axis in spanned else 1 for axis, n in enumerate(shape, 1)]

    def feedback(h: Array, c: Array) -> Array:
        gates = _gate_maps(for_hidden, h, filters)
        for gate, peephole in zip(np.split(gates, 4, axis=1), blobs, strict=False):
            gate += peephole.reshape(spread) * c
        return gates

    return _lstm_steps(drive, cont, h, c, feedback)


@computes("ReNetLSTM")
def renet_lstm(layer: Context, x: Array) -> Array:
    p = layer.fields.renet_lstm_param
    size = (p.patch_height, p.patch_width)
    windows = np.lib.stride_tricks.sliding_window_view(x, size, axis=(2, 3))
    patches = np.moveaxis(windows[:, :, :: size[0], :: size[1]], 1, 3)
    patches = patches.reshape(*patches.shape[:3], -1)
    y = np.zeros((*patches.shape[:3], 2, p.num_output))
    lines, out = patches, y
    if p.direction == "Y_DIR":
        lines, out = patches.swapaxes(1, 2), y.swapaxes(1, 2)
    for way, direction in enumerate((1, -1)):
        wi, wg, wo, wf, pi, po, pf, *biases = layer.blobs[11 * way : 11 * way + 11]
        bi, bg, bo, bf = (bias.ravel() for bias in biases)
        h = s = np.zeros((*lines.shape[:2], p.num_output))
        for at in range(lines.shape[2])[::direction]:
            z = np.concatenate([lines[:, :, at], h], axis=-1)
            i = _sigmoid(_times(z, wi) + p.peephole * _times(s, pi) + bi)
            f = _sigmoid(_times(z, wf) + p.peephole * _times(s, pf) + bf)
            s = i * np.tanh(_times(z, wg) + bg) + f * s
            o = _sigmoid(_times(z, wo) + p.peephole * _times(s, po) + bo)
            out[:, :, at, way] = h = o * np.tanh(s)
    return np.moveaxis(y.reshape(*y.shape[:3], -1), 3, 1)

"""SSAV's and PDB's convolutional LSTM."""

import numpy as np

from caffe2torch.reference.context import Array, Context, Message, computes
from caffe2torch.reference.layers.convolution import Taps, correlate
from caffe2torch.reference.layers.recurrent import lstm_steps, split_rest
from caffe2torch.reference.layers.windows import spatial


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
    statics, (h, c) = split_rest(layer, rest, 2, shape)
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

    return lstm_steps(drive, cont, h, c, feedback)

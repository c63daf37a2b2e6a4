"""PiCANet."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.convolution import Taps
from caffe2torch.reference.layers.recurrent import logistic, times


@computes("AttPooling")
def attention_pooling(layer: Context, x: Array, attention: Array) -> Array:
    p = layer.fields.att_pooling_param
    sizes = (p.get("kernel_size", x.shape[3]), p.stride, p.pad, p.dilation)
    y: Array = np.zeros((), np.float32)
    # A global tap is 1x1, and so reaches every pixel of the attention.
    for tap, seen in enumerate(Taps(*((n, n) for n in sizes)).read(x)):
        y = y + seen * attention[:, tap, None]
    return y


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
            i = logistic(times(z, wi) + p.peephole * times(s, pi) + bi)
            f = logistic(times(z, wf) + p.peephole * times(s, pf) + bf)
            s = i * np.tanh(times(z, wg) + bg) + f * s
            o = logistic(times(z, wo) + p.peephole * times(s, po) + bo)
            out[:, :, at, way] = h = o * np.tanh(s)
    return np.moveaxis(y.reshape(*y.shape[:3], -1), 3, 1)

"""DSCLRCN, which sweeps an LSTM along the rows and columns of a map."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.losses import as_rows
from caffe2torch.reference.layers.recurrent import lstm_steps, split_rest, times


@computes("LSTM", meaning="dsclrcn")
def context_lstm(layer: Context, x: Array, cont: Array, *rest: Array) -> list[Array]:
    p = layer.fields.recurrent_param
    statics, (h, c) = split_rest(layer, rest, 2, (x.shape[1], p.num_output))
    weight, bias, *others = layer.blobs
    extra = np.repeat([0, p.lstm_additional_forget_bias, 0, 0], p.num_output)
    drive = times(x.reshape(*x.shape[:2], -1), weight) + bias.ravel() + extra
    for static in statics:
        steps = 1 if p.static_input_only_start else len(x)
        drive[:steps] += times(as_rows(static), others[0])
    return lstm_steps(drive, cont, h, c, lambda h, _: times(h, others[-1]))


@computes("SpatialTransformer")
def flip_and_turn(layer: Context, x: Array) -> Array:
    p = layer.fields.spatialtransformer_param
    clockwise = int(p.rotate.partition("ROTATE")[2] or 0) // 90
    columns = slice(None, None, -1 if p.mirror else 1)
    if p.operation == "TRANSFORM":
        return np.rot90(x[..., columns], clockwise, (3, 2))
    return np.rot90(x, clockwise, (2, 3))[..., columns]


@computes("SRNNFormat")
def rows_as_sequences(layer: Context, x: Array, *height: Array) -> list[Array]:
    if height:
        rows = x.reshape(len(x), -1, int(height[0].item()), x.shape[2])
        return [np.einsum("wnhc->nchw", rows)]
    sequences = np.einsum("nchw->wnhc", x).reshape(x.shape[3], -1, x.shape[1])
    return [sequences, np.indices(sequences.shape[:2])[0] > 0, np.array(x.shape[2])]


@computes("NSSLoss")
def nss_loss(layer: Context, saliency: Array, fixations: Array) -> Array:
    pairs = zip(as_rows(saliency), as_rows(fixations), strict=True)
    return np.asarray(-np.mean([x @ f / np.abs(f).sum() for x, f in pairs]))

"""CTPN."""

import numpy as np

from caffe2torch.formats.param_str import read_param_str
from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.faster_rcnn import foreground
from caffe2torch.reference.layers.recurrent import lstm_steps, times

HEIGHTS = np.array([11, 16, 23, 33, 48, 68, 97, 139, 198, 283])


@computes("Transpose")
def transpose(layer: Context, x: Array) -> Array:
    return x.transpose(layer.fields.transpose_param.dim)


@computes("Reverse")
def reverse(layer: Context, x: Array) -> Array:
    return np.flip(x, layer.fields.reverse_param.axis)


@computes("Lstm")
def lstm(layer: Context, x: Array, marks: Array | None = None) -> Array:
    inner, hidden, bias = layer.blobs
    drive = times(x.reshape(*x.shape[:2], -1), inner) + bias.ravel()
    cont = np.ones(x.shape[:2]) if marks is None else marks.reshape(-1, 1)
    zeros = np.zeros((x.shape[1], layer.fields.lstm_param.num_output))
    return lstm_steps(drive, cont, zeros, zeros, lambda h, _: times(h, hidden))[0]


@computes("layers.text_proposal_layer.ProposalLayer")
def text_proposal(
    layer: Context, scores: Array, deltas: Array, im_info: Array
) -> list[Array]:
    stride = read_param_str(layer.fields.python_param.param_str)["feat_stride"]
    y, x = np.indices(deltas.shape[2:])[..., None] * stride
    y1, y2 = y + np.trunc(7.5 - HEIGHTS // 2), y + np.trunc(7.5 + HEIGHTS // 2)
    dy, dh = deltas.reshape(-1, 2, *deltas.shape[2:]).transpose(1, 2, 3, 0)
    centre, height = (y1 + y2) / 2 + dy * (y2 - y1 + 1), np.exp(dh) * (y2 - y1 + 1)
    sides = np.broadcast_arrays(x, centre - height / 2, x + 15, centre + height / 2)
    limits = im_info.ravel()[[1, 0, 1, 0]] - 1
    boxes = np.maximum(np.minimum(np.stack(sides, -1).reshape(-1, 4), limits), 0)
    return [boxes, foreground(scores)[:, None]]

"""caffe_ocr and crnn.caffe."""

from itertools import groupby, takewhile

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from caffe2torch.reference.context import Array, Context, computes


@computes("ContinuationIndicator")
def continuation_indicator(layer: Context) -> Array:
    p = layer.fields.continuation_indicator_param
    return np.asarray(np.indices((p.time_step, p.batch_size))[0] > 0)


@computes("CTCGreedyDecoder")
def ctc_greedy_decoder(layer: Context, x: Array, labels: Array | None = None) -> Array:
    p = layer.fields.ctc_decoder_param
    blank = p.blank_index if p.blank_index >= 0 else x.shape[2] - 1
    lines = []
    for best in x.argmax(2).T:
        merged = [one for one, _ in groupby(best)] if p.ctc_merge_repeated else best
        lines.append([one for one in merged if one != blank])
    if labels is None:
        rows = [line + [-1] * (len(x) - len(line)) for line in lines]
        return np.reshape(rows, (-1, len(x), 1, 1))
    scores = []
    for line, row in zip(lines, labels.astype(int), strict=True):
        truth = [one for one in takewhile(lambda v: v >= 0, row.flat) if one != blank]
        distance, longer = _edit_distance(line, truth), max(len(line), len(truth))
        scores.append([1 - distance / (longer or 1), longer > 0 and distance == 0])
    return np.reshape(np.mean(scores, 0), (1, 2, 1, 1))


def _edit_distance(a: list[int], b: list[int]) -> int:
    row = list(range(len(b) + 1))
    for i, u in enumerate(a, 1):
        above, row = row, [i]
        for j, v in enumerate(b):
            row.append(min(above[j + 1] + 1, row[j] + 1, above[j] + int(u != v)))
    return row[-1]


@computes("DenseBlock")
def dense_block(layer: Context, x: Array) -> Array:
    p = layer.fields.denseblock_param
    for step in range(p.numTransition):
        own = layer.blobs[step : -1 : p.numTransition]
        y = _norm_and_rectify(layer, x, *own[1:5])
        if p.use_BC:
            y = _norm_and_rectify(layer, _convolve(y, own[5]), *own[6:])
        x = np.concatenate([x, _convolve(y, own[0])], 1)
    return x


def _norm_and_rectify(layer: Context, x: Array, *blobs: Array) -> Array:
    scale, shift, mean, variance = (blob.reshape(-1, 1, 1) for blob in blobs)
    if layer.source.phase == "train":
        mean, variance = (f(x, (0, 2, 3), keepdims=True) for f in (np.mean, np.var))
    return np.asarray(
        np.maximum(scale * (x - mean) / np.sqrt(variance + 1e-5) + shift, 0)
    )


def _convolve(x: Array, filters: Array) -> Array:
    side = filters.shape[-1]
    x = np.pad(x, [(0, 0)] * 2 + [(side // 2, side // 2)] * 2)
    windows = sliding_window_view(x, (side, side), (2, 3))[..., ::-1, ::-1]
    return np.asarray(np.einsum("nchwij,mcij->nmhw", windows, filters, optimize=True))

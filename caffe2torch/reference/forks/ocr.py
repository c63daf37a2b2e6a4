"""caffe_ocr and crnn.caffe."""

from itertools import groupby, takewhile

import numpy as np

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

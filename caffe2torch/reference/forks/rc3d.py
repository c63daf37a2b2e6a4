"""R-C3D, which is Faster R-CNN along the time of a video."""

import math

import numpy as np

from caffe2torch.formats.param_str import read_param_str
from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.faster_rcnn import (
    best_boxes,
    between,
    f32,
    nearest_int,
)


@computes("rpn.proposal_layer.ProposalLayer", meaning="rc3d")
def span_proposal(layer: Context, scores: Array, deltas: Array) -> list[Array]:
    settings = read_param_str(layer.fields.python_param.param_str)
    data_set = layer.dialect.meaning("R-C3D configuration", layer.source)
    least = 0 if data_set in ("rc3d-activitynet", "rc3d-charades") else 8
    overlap = 0.9 if data_set == "rc3d-activitynet" else 0.7
    stride, steps = np.ravel(settings["feat_stride"])[0], scores.shape[2]
    lengths = 8 * np.ravel(settings.get("scales", range(1, 64)))
    shift, growth = deltas.reshape(-1, 2, steps).transpose(1, 2, 0)
    middles = np.arange(steps)[:, None] * stride + 4 + shift * lengths
    reach = np.exp(growth) * lengths / 2
    boxes = np.stack([middles - reach, 0 * reach, middles + reach, 0 * reach], -1)
    boxes = boxes.clip(0, steps * stride - 1).reshape(-1, 4).astype(f32)
    long = boxes[:, 2] - boxes[:, 0] + 1 >= least
    scores = scores.reshape(2, -1, steps)[1].T.ravel()
    rois, best = best_boxes(boxes[long], scores[long], 6000, overlap, 300)
    return [rois[:, [0, 1, 3]], best[:, None]]


@computes("ROIPooling", meaning="rc3d")
def span_pooling(layer: Context, x: Array, spans: Array) -> Array:
    def cell(first: int, last: int, count: int, i: int) -> slice:
        size = f32(max(last - first + 1, 1)) / f32(count)
        start, end = math.floor(f32(i) * size), math.ceil(f32(i + 1) * size)
        return between(first + start, first + end)

    p = layer.fields.roi_pooling_param
    size = p.pooled_l, p.pooled_h, p.pooled_w
    y = np.zeros((len(spans), x.shape[1], *size), f32)
    for pooled, (video, *ends) in zip(y, spans, strict=True):
        first, last = (nearest_int(end * f32(p.temporal_scale)) for end in ends)
        for at in np.ndindex(size):
            frames, rows, columns = map(cell, (first, 0, 0), (last, 6, 6), size, at)
            if (window := x[int(video), :, frames, rows, columns]).size:
                pooled[(..., *at)] = window.max((1, 2, 3))
    return y

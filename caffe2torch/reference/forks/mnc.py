"""MNC, the cascade for instance segmentation."""

import numpy as np

from caffe2torch.formats.param_str import read_param_str
from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.faster_rcnn import (
    f32,
    nearest_int,
    proposals,
    regions,
)
from caffe2torch.reference.forks.pspnet import spatial_product
from caffe2torch.reference.layers.boxes import corners

computes("MaskPooling")(spatial_product)


def shares(start: float, extent: float, count: int, length: int) -> Array:
    """How much of each pixel is in each of `count` evenly spaced samples."""
    points = f32(start) + np.arange(count, dtype=f32) * (f32(extent) / f32(count))
    distances = np.abs(points.clip(0, length - 1)[:, None] - np.arange(length))
    inside = (points >= -0.5) & (points <= length - 0.5)
    return np.asarray(np.maximum(1 - distances, 0) * inside[:, None], f32)


@computes("MaskResize")
def mask_resize(layer: Context, x: Array) -> Array:
    p, (height, width) = layer.fields.mask_resize_param, x.shape[2:]
    rows = shares(0, height, p.output_height, height)
    y: Array = rows @ x @ shares(0, width, p.output_width, width).T
    return y


@computes("ROIWarping")
def roi_warping(layer: Context, x: Array, rois: Array) -> Array:
    def along(ends: tuple[f32, f32], count: int, length: int) -> Array:
        a, b = (nearest_int(end * f32(p.spatial_scale)) for end in ends)
        return shares(a, max(b - a, 0), count, length)

    p, (height, width) = layer.fields.roi_warping_param, x.shape[2:]
    warped = [
        along(down, p.pooled_h, height) @ x[image] @ along(across, p.pooled_w, width).T
        for image, down, across in regions(rois)
    ]
    return np.reshape(warped, (-1, x.shape[1], p.pooled_h, p.pooled_w))


@computes("pylayer.proposal_layer.ProposalLayer")
def proposal(layer: Context, *bottoms: Array) -> list[Array]:
    stride = read_param_str(layer.fields.python_param.param_str)["feat_stride"]
    return proposals(layer, {"feat_stride": [stride]}, *bottoms)


@computes("pylayer.mask_layer.MaskLayer")
def mask_layer(layer: Context, x: Array, *targets: Array) -> Array:
    return x.reshape(len(x), 1, 21, 21)


@computes("pylayer.stage_bridge_layer.StageBridgeLayer")
def stage_bridge(
    layer: Context, rois: Array, deltas: Array, scores: Array, info: Array, *_: Array
) -> Array:
    by_class = deltas.reshape(*scores.shape, 4)
    dx, dy, dw, dh = by_class[np.arange(len(rois)), scores.argmax(1)].T
    _, left, top, right, bottom = rois.T
    w, h = right - left + 1, bottom - top + 1
    x, y = left + (0.5 + dx) * w, top + (0.5 + dy) * h
    boxes = corners(x, y, np.exp(dw) * w, np.exp(dh) * h)
    return np.insert(boxes.clip(0, info.ravel()[[1, 0, 1, 0]] - 1), 0, 0, axis=1)

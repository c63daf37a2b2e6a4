"""Cascade R-CNN."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.faster_rcnn import Ends, f32, on_map, regions
from caffe2torch.reference.layers.windows import spatial


@computes("ROIAlign")
def roi_align(layer: Context, x: Array, rois: Array) -> Array:
    def weights(ends: Ends, count: int, length: int) -> Array:
        """How much each pixel of an axis gives to each point."""
        a, b = (end - f32(0.5) for end in on_map(p, ends))
        points = a + np.arange(count + 1, dtype=f32)[:, None] * ((b - a) / f32(count))
        counts = (b > a) & (points >= -0.5) & (points <= length - 0.5)
        distances = np.abs(points.clip(0, length - 1) - np.arange(length))
        return np.asarray(np.maximum(1 - distances, 0) * counts, f32)

    p = layer.fields.roi_pooling_param
    height, width = spatial(p, "pooled_size", 2)
    y = np.zeros((len(rois), x.shape[1], height + 1, width + 1), f32)
    for index, (image, down, across) in enumerate(regions(rois)):
        rows = weights(down, height, x.shape[2])
        y[index] = rows @ x[image] @ weights(across, width, x.shape[3]).T
    return y

"""R-FCN."""

import math
from collections.abc import Iterator

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.faster_rcnn import (
    Ends,
    between,
    f32,
    nearest_int,
    regions,
)


@computes("PSROIPooling")
def psroi_pooling(layer: Context, x: Array, rois: Array) -> Array:
    def cells(ends: Ends) -> Iterator[slice]:
        a = f32(nearest_int(ends[0])) * f32(p.spatial_scale)
        b = f32(nearest_int(ends[1]) + 1) * f32(p.spatial_scale)
        size = np.maximum(b - a, f32(0.1)) / f32(g)
        for i in range(g):
            start, end = f32(i) * size + a, f32(i + 1) * size + a
            yield between(math.floor(start), math.ceil(end))

    p = layer.fields.psroi_pooling_param
    g = p.group_size
    y = np.zeros((len(rois), p.output_dim, g, g), f32)
    for pooled, (image, down, across) in zip(y, regions(rois), strict=True):
        for i, rows in enumerate(cells(down)):
            for j, columns in enumerate(cells(across)):
                if (window := x[image, i * g + j :: g * g, rows, columns]).size:
                    pooled[:, i, j] = window.mean((1, 2))
    return y

"""Pooling."""

import math

import numpy as np

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reference.forward import Context, computes
from caffe2torch.reference.windows import spatial


@computes("Pooling")
def pooling(layer: Context, x: Array) -> Array:
    p = layer.fields.pooling_param
    kernel = x.shape[2:] if p.global_pooling else spatial(p, "kernel_size", 2)
    stride, pad = spatial(p, "stride", 2, 1), spatial(p, "pad", 2)
    rounded = math.ceil if p.round_mode == "CEIL" and p.ceil_mode else math.floor
    # A window is a rectangle, so one axis can be pooled after the other.
    for axis in (0, 1):
        n, k, s, margin = x.shape[2 + axis], kernel[axis], stride[axis], pad[axis]
        count = rounded((n + 2 * margin - k) / s) + 1
        if any(pad) and (count - 1) * s >= n + margin:
            count -= 1
        lines, pooled = np.moveaxis(x, 2 + axis, 0), []
        for start in range(-margin, count * s - margin, s):
            end = min(start + k, n + margin)
            window = lines[max(start, 0) : end]
            if p.pool == "MAX":
                pooled.append(window.max(axis=0, initial=np.finfo(np.float32).min))
            else:
                pooled.append(window.sum(axis=0) / np.float32(end - start))
        x = np.stack(pooled, axis=2 + axis)
    return x

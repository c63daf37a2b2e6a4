"""Layers that change a map's height and width."""

from collections.abc import Sequence

import numpy as np

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reference.forward import Context, computes


def bilinear(x: Array, size: Sequence[int]) -> Array:
    """Resize so that the corner pixels stay on the corners."""
    for axis, count in zip((2, 3), size, strict=True):
        last = x.shape[axis] - 1
        positions = np.linspace(0, last, count)
        below = positions.astype(int)
        share = (positions - below).astype(np.float32).reshape(-1, *[1] * (3 - axis))
        above = np.minimum(below + 1, last)
        x = x.take(below, axis) * (1 - share) + x.take(above, axis) * share
    return x


@computes("Interp")
def interp(layer: Context, x: Array) -> Array:
    p = layer.fields.interp_param
    x = x.reshape(*x.shape, *[1] * (4 - x.ndim))
    x = x[
        :, :, -p.pad_beg : x.shape[2] + p.pad_end, -p.pad_beg : x.shape[3] + p.pad_end
    ]
    one_factor = p.has("zoom_factor") != p.has("shrink_factor")
    if p.has("height") and p.has("width") and not one_factor:
        return bilinear(x, (p.height, p.width))
    shrunk = [(n - 1) // p.shrink_factor + 1 for n in x.shape[2:]]
    return bilinear(x, [n + (n - 1) * (p.zoom_factor - 1) for n in shrunk])

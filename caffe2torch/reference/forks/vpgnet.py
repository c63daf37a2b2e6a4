"""VPGNet."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes


@computes("Tiling")
def tiling(layer: Context, x: Array) -> Array:
    side = layer.fields.tiling_param.tile_dim
    y = np.empty((len(x), x.shape[1] // side**2, *np.multiply(x.shape[2:], side)))
    for i, j in np.ndindex(side, side):
        y[:, :, i::side, j::side] = x[:, i * side + j :: side**2]
    return y

"""PWC-Net."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.flownet2 import bilinear, grid_of


@computes("Warp", meaning="pwcnet")
def warp_by_flow(layer: Context, x: Array, flow: Array) -> Array:
    u, v = (grid_of(x) + flow).swapaxes(0, 1)
    inside = (u >= 0) & (u <= x.shape[3] - 1) & (v >= 0) & (v <= x.shape[2] - 1)
    return np.where(inside[:, None], bilinear(x, u, v), 0)

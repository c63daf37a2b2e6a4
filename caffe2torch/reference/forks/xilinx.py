"""Xilinx's Caffe."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes


@computes("DeephiResize")
def deephi_resize(layer: Context, x: Array) -> Array:
    p = layer.fields.deephi_resize_param
    for axis, stated, scale in (
        (2, p.new_height, p.scale_h),
        (3, p.new_width, p.scale_w),
    ):
        side = x.shape[axis]
        count = stated or int(np.float32(side) * np.float32(scale))
        points, step = np.arange(count), 1 / (count / side)
        if p.resize_type == "NEAREST":
            x = x.take((points * step).astype(int), axis)
            continue
        centres = np.clip((points + 0.5) * step - 0.5, 0, side - 1)
        below, share = centres.astype(int), (centres % 1).reshape(-1, *[1] * (3 - axis))
        above = np.minimum(below + 1, side - 1)
        x = x.take(below, axis) * (1 - share) + x.take(above, axis) * share
    return x

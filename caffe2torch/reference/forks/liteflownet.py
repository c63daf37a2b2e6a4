"""LiteFlowNet."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.flownet2 import bilinear, grid_of


@computes("Warp", "Remap")
def warp(layer: Context, x: Array, positions: Array) -> Array:
    return bilinear(x, positions[:, 0], positions[:, 1])


@computes("Grid")
def grid(layer: Context, like: Array) -> Array:
    return grid_of(like)


@computes("ExpMax")
def exp_max(layer: Context, x: Array) -> Array:
    p = layer.fields.expmax_param
    x = np.concatenate([x[:1] - x[:1].max(1, keepdims=True), x[1:]])
    y: Array = (np.e if p.base == -1 else p.base) ** (p.scale * x + p.shift)
    return y


@computes("NegSquare")
def neg_square(layer: Context, x: Array) -> Array:
    y: Array = -x * x
    return y

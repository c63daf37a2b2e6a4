"""FlowNet 2."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from caffe2torch.reference.context import Array, Context, computes


@computes("Correlation", "Correlation1D")
def correlation(layer: Context, a: Array, b: Array) -> Array:
    p = layer.fields.correlation_param
    d, k, r = p.max_displacement, p.kernel_size, p.max_displacement // p.stride_2
    rows = columns = range(-r, r + 1)
    pad_y, d_y = p.pad, d
    if layer.source.type == "Correlation1D":
        rows, pad_y, d_y = range(1), 0, 0
        columns = {0: columns, 1: range(r + 1), -1: range(-r - 1, 0)}[
            p.single_direction
        ]
    spare = p.stride_2  # zeros for the one shift that goes beyond max_displacement
    margins = ((0, 0), (0, 0), (pad_y, pad_y), (p.pad + spare, p.pad))
    a, b = np.pad(a, margins), np.pad(b, margins)
    height, width = a.shape[2] - 2 * d_y, a.shape[3] - spare - 2 * d

    def window(x: Array, i: int, j: int) -> Array:
        top, left = d_y + i * p.stride_2, spare + d + j * p.stride_2
        return x[:, :, top : top + height, left : left + width]

    costs = []
    for i in rows:
        for j in columns:
            u, v = window(a, 0, 0), window(b, i, j)
            cost = abs(u - v) if p.correlation_type == "SUBTRACT" else u * v
            patches = sliding_window_view(cost.mean(1), (k, k), (1, 2))
            costs.append(patches[:, :: p.stride_1, :: p.stride_1].mean((3, 4)))
    return np.stack(costs, 1)


def grid_of(like: Array) -> Array:
    """N x 2 x H x W: each pixel's column and row."""
    grid = np.indices(like.shape[2:], np.float32)[::-1]
    return np.broadcast_to(grid, (len(like), *grid.shape))


def bilinear(x: Array, u: Array, v: Array) -> Array:
    """Each map at its columns `u` and rows `v`. Pixels outside it count as 0."""
    pixels = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))).transpose(0, 2, 3, 1)
    sample = np.arange(len(x)).reshape(-1, 1, 1)
    y = np.zeros((*u.shape, x.shape[1]), np.float32)
    for row in (np.floor(v), np.floor(v) + 1):
        for column in (np.floor(u), np.floor(u) + 1):
            i = row.clip(-1, x.shape[2]).astype(int) + 1
            j = column.clip(-1, x.shape[3]).astype(int) + 1
            weight = (1 - abs(v - row)) * (1 - abs(u - column))
            y += weight[..., None] * pixels[sample, i, j]
    return y.transpose(0, 3, 1, 2)


def bilinear_to_edge(x: Array, u: Array, v: Array, fill: float = 0) -> Array:
    """The last row and column go on to the map's edge. Beyond it is `fill`."""
    height, width = x.shape[2:]
    inside = (u >= 0) & (u < width) & (v >= 0) & (v < height)
    y = bilinear(x, np.minimum(u, width - 1), np.minimum(v, height - 1))
    return np.where(inside[:, None], y, fill)


@computes("FlowWarp")
def flow_warp(layer: Context, x: Array, flow: Array) -> Array:
    u, v = (grid_of(x) + flow).swapaxes(0, 1)
    is_zero = layer.fields.flow_warp_param.fill_value == "ZERO"
    return bilinear_to_edge(x, u, v, 0 if is_zero else np.nan)


@computes("ChannelNorm")
def channel_norm(layer: Context, x: Array) -> Array:
    y: Array = np.sqrt((x * x).sum(1, keepdims=True))
    return y


@computes("NegReLU")
def neg_relu(layer: Context, x: Array) -> Array:
    return np.where(x < 0, x, layer.fields.relu_param.negative_slope * x)

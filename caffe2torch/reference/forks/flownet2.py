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

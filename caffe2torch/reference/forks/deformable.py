"""The Caffe port of Deformable ConvNets."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.flownet2 import bilinear_to_edge
from caffe2torch.reference.layers.windows import spatial


@computes("DeformableConvolution")
def deformable_convolution(layer: Context, x: Array, offsets: Array) -> Array:
    p, size = layer.fields.deformable_convolution_param, x.shape[2:]
    kernel, pad = spatial(p, "kernel_size", 2), spatial(p, "pad", 2)
    gap = spatial(p, "dilation", 2, 1)
    maps = x.reshape(len(x) * p.deformable_group, -1, *size)
    moves = offsets.reshape(len(maps), *kernel, 2, *size)
    filters = layer.blobs[0].reshape(p.group, p.num_output // p.group, -1, *kernel)
    row, column = np.indices(size, np.float32)
    y = np.zeros((len(x), *filters.shape[:2], row.size))
    for i, j in np.ndindex(*kernel):
        v = row + int(i * gap[0] - pad[0]) + moves[:, i, j, 0]
        u = column + int(j * gap[1] - pad[1]) + moves[:, i, j, 1]
        seen = bilinear_to_edge(maps, u, v).reshape(len(x), p.group, -1, row.size)
        y += np.ascontiguousarray(filters[..., i, j]) @ seen
    top: Array = y.reshape(len(x), -1, *size)
    return top + layer.blobs[1].reshape(-1, 1, 1) if p.bias_term else top

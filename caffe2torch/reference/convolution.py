"""Convolution and InnerProduct."""

import numpy as np

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reference.forward import Context, computes
from caffe2torch.reference.windows import spatial


@computes("Convolution")
def convolution(layer: Context, x: Array) -> Array:
    p = layer.fields.convolution_param
    axes = x.ndim - 2
    kernel = spatial(p, "kernel_size", axes)
    stride, dilation = spatial(p, "stride", axes, 1), spatial(p, "dilation", axes, 1)
    x = np.pad(x, [(0, 0), (0, 0), *((n, n) for n in spatial(p, "pad", axes))])
    reach = np.multiply(dilation, np.subtract(kernel, 1)) + 1
    size = (x.shape[2:] - reach) // stride + 1
    filters = layer.blobs[0].reshape(p.group, p.num_output // p.group, -1, *kernel)
    y = np.zeros((len(x), *filters.shape[:2], size.prod()), np.float32)
    for tap in np.ndindex(*kernel):
        starts = np.multiply(tap, dilation)
        ends = starts + (size - 1) * stride + 1
        window = (slice(None),) * 2 + tuple(map(slice, starts, ends, stride))
        seen = x[window].reshape(len(x), p.group, filters.shape[2], -1)
        y += np.ascontiguousarray(filters[(..., *tap)]) @ np.ascontiguousarray(seen)
    y = y.reshape(len(x), p.num_output, -1)
    if p.bias_term:
        y += layer.blobs[1].reshape(-1, 1)
    return y.reshape(len(x), p.num_output, *size)


@computes("InnerProduct")
def inner_product(layer: Context, x: Array) -> Array:
    p = layer.fields.inner_product_param
    rows = x.reshape(*x.shape[: p.axis], -1)
    if p.transpose:
        y: Array = rows @ layer.blobs[0].reshape(-1, p.num_output)
    else:
        y = rows @ layer.blobs[0].reshape(p.num_output, -1).T
    return y + layer.blobs[1].ravel() if p.bias_term else y

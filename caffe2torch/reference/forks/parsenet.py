"""ParseNet."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.deconvnet import fill_windows, window_fields
from caffe2torch.reference.layers.normalization import batch_statistics, by_channel
from caffe2torch.reference.layers.shapes import as_4d


@computes("BN", meaning="parsenet")
def parsenet_bn(layer: Context, x: Array) -> Array:
    p, x = layer.fields.bn_param, as_4d(x)
    features = x.reshape(len(x), layer.blobs[0].size, -1)
    scale, shift = (by_channel(blob, features) for blob in layer.blobs)
    mean, variance = batch_statistics(features)
    y: Array = scale * (features - mean) / np.sqrt(variance + p.var_eps) + shift
    return y.reshape(x.shape)


@computes("UnPooling")
def parsenet_unpooling(layer: Context, x: Array, like: Array | None = None) -> Array:
    n = np.array(x.shape[2:])
    kernel, stride, pad = window_fields(layer, "out_")
    if like is not None:
        kernel = np.ceil(like.shape[2:] / n).astype(int)
        stride = np.where(kernel == like.shape[2:], 1, kernel)
        pad = ((n - 1) * stride + kernel - like.shape[2:]) // 2
    how = layer.fields.unpooling_param.get("unpool", "FIXED")
    size = (n - 1) * stride + kernel - 2 * pad
    return fill_windows(x, how, kernel, stride, pad, size)

"""NVIDIA's Caffe."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.normalization import batch_statistics, by_channel


@computes("BatchNorm", meaning="nvcaffe")
def nvcaffe_batch_norm(layer: Context, x: Array) -> Array:
    blobs = [by_channel(blob, x) for blob in layer.blobs]
    if blobs[2].size > 1:
        scale, bias, mean, variance, _ = blobs
    else:
        mean, variance, _, scale, bias, *_ = *blobs, np.ones(1), np.zeros(1)
    if layer.source.phase == "train":
        mean, variance = batch_statistics(x)
    eps = max(layer.fields.batch_norm_param.eps, 1e-5)
    y: Array = (x - mean) / np.sqrt(variance + eps) * scale + bias
    return y

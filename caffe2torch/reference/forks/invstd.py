"""The forks whose BN saves an inverse deviation."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.normalization import batch_statistics, by_channel


@computes("BN", meaning="invstd")
def inverse_deviation_bn(layer: Context, x: Array) -> Array:
    p = layer.fields.bn_param
    slope, bias, mean, inverse = (by_channel(blob, x) for blob in layer.blobs)
    if layer.source.phase == "train" and not p.frozen:
        mean, variance = batch_statistics(x)
        inverse = 1 / np.sqrt(variance + p.eps)
    y: Array = (x - mean) * (slope * inverse) + bias
    return y

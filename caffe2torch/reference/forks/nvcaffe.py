"""NVIDIA's Caffe."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.normalization import (
    batch_norm,
    batch_statistics,
    by_channel,
)


def _normalized(x: Array, blobs: list[Array], stored: bool, eps: float) -> Array:
    mean, variance, scale, bias = (by_channel(blob, x) for blob in blobs)
    if not stored:
        mean, variance = batch_statistics(x)
    return np.asarray((x - mean) / np.sqrt(variance + eps) * scale + bias)


@computes("BatchNorm", meaning="nvcaffe")
def nvcaffe_batch_norm(layer: Context, x: Array) -> Array:
    blobs = [*layer.blobs[:2], *(layer.blobs[3:] or [np.ones(1), np.zeros(1)])]
    eps = max(layer.fields.batch_norm_param.eps, 1e-5)
    return _normalized(x, blobs, layer.source.phase == "test", eps)


@computes("BatchNorm", meaning="nvcaffe-0.15")
def batch_norm_of_0_15(layer: Context, x: Array) -> Array:
    p, stored = layer.fields.batch_norm_param, layer.source.phase == "test"
    scale, bias, mean, variance, *_ = layer.blobs
    eps, saved = max(p.eps, 1e-5), layer.dialect.weights.of(layer.source)
    if saved and scale.ndim == 1 and not p.has("scale_bias"):  # not from cuDNN
        eps, stored = p.eps, p.get("use_global_stats", stored)
    return _normalized(x, [mean, variance, scale, bias], stored, eps)


@computes("BatchNorm", meaning="nvcaffe-0.14")
def batch_norm_of_0_14(layer: Context, x: Array) -> Array:
    if len(layer.blobs) == 3:
        return batch_norm(layer, x)
    scale, bias, _, mean, variance = layer.blobs
    stored = layer.source.phase == "test"
    return _normalized(x, [mean, variance, scale, bias], stored, 1e-4)

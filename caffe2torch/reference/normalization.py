"""Batch normalisation, Scale and LRN."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reference.forward import Context, computes


def by_channel(blob: Array, x: Array) -> Array:
    return blob.reshape(-1, *[1] * (x.ndim - 2))


def batch_statistics(x: Array) -> tuple[Array, Array]:
    axes = (0, *range(2, x.ndim))
    return x.mean(axes, np.float64, keepdims=True), x.var(
        axes, np.float64, keepdims=True
    )


@computes("BN")
def pspnet_bn(layer: Context, x: Array) -> Array:
    p = layer.fields.bn_param
    slope, bias, mean, variance = (by_channel(blob, x) for blob in layer.blobs)
    if layer.source.phase == "train" and not p.frozen:
        mean, variance = batch_statistics(x)
    y: Array = (x - mean) * (slope / np.sqrt(variance + p.eps)) + bias
    return y


@computes("BatchNorm")
def batch_norm(layer: Context, x: Array) -> Array:
    p = layer.fields.batch_norm_param
    if p.get("use_global_stats", layer.source.phase == "test"):
        count = layer.blobs[2].item() or np.inf
        mean, variance = (by_channel(blob, x) / count for blob in layer.blobs[:2])
    else:
        mean, variance = batch_statistics(x)
    y: Array = (x - mean) / np.sqrt(variance + p.eps)
    return y


@computes("Scale")
def scale(layer: Context, x: Array, factor: Array | None = None) -> Array:
    p = layer.fields.scale_param
    factor = layer.blobs[0] if factor is None else factor
    outer = int(np.prod(x.shape[: p.axis])) if factor.size > 1 else 1
    y = x.reshape(outer, factor.size, -1) * factor.reshape(-1, 1)
    if p.bias_term:
        y += layer.blobs[-1].reshape(-1, 1)
    return y.reshape(x.shape)


@computes("LRN")
def lrn(layer: Context, x: Array) -> Array:
    p = layer.fields.lrn_param
    axes, base = ((1,), p.k) if p.norm_region == "ACROSS_CHANNELS" else ((2, 3), 1)
    energy = x * x
    for axis in axes:
        margins = [(p.local_size // 2 * (axis == other),) * 2 for other in range(4)]
        energy = sliding_window_view(np.pad(energy, margins), p.local_size, axis)
        energy = energy.mean(axis=-1)
    y: Array = x * (base + p.alpha * energy) ** -p.beta
    return y

"""Normalisation of every kind, Scale and Bias."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.shapes import as_4d


def by_channel(blob: Array, x: Array) -> Array:
    return blob.reshape(-1, *[1] * (x.ndim - 2))


def batch_statistics(x: Array) -> tuple[Array, Array]:
    axes = (0, *range(2, x.ndim))
    return x.mean(axes, np.float64, keepdims=True), x.var(
        axes, np.float64, keepdims=True
    )


@computes("BatchNorm")
def batch_norm(layer: Context, x: Array) -> Array:
    p, phase = layer.fields.batch_norm_param, layer.source.phase
    if p.get("use_global_stats", phase == "test"):
        count = layer.blobs[2].item() or np.inf
        mean, variance = (by_channel(blob, x) / count for blob in layer.blobs[:2])
        if p.update_global_stats and phase == "train":
            variance, _ = batch_statistics((x - mean) ** 2)
    else:
        mean, variance = batch_statistics(x)
    y: Array = (x - mean) / np.sqrt(variance + p.eps)
    return y


def _rows(x: Array, operand: Array, axis: int) -> Array:
    """`x` in three axes: those before the operand's, the operand's, and the rest."""
    outer = int(np.prod(x.shape[:axis])) if operand.size > 1 else 1
    return x.reshape(outer, operand.size, -1)


@computes("Scale")
def scale(layer: Context, x: Array, factor: Array | None = None) -> Array:
    p = layer.fields.scale_param
    factor = layer.blobs[0] if factor is None else factor
    y: Array = _rows(x, factor, p.axis) * factor.reshape(-1, 1)
    if p.bias_term:
        y += layer.blobs[-1].reshape(-1, 1)
    return y.reshape(x.shape)


@computes("Bias")
def bias(layer: Context, x: Array, term: Array | None = None) -> Array:
    term = layer.blobs[0] if term is None else term
    y: Array = _rows(x, term, layer.fields.bias_param.axis) + term.reshape(-1, 1)
    return y.reshape(x.shape)


@computes("MVN")
def mvn(layer: Context, x: Array) -> Array:
    p, x = layer.fields.mvn_param, as_4d(x)
    count = len(x) * (1 if p.across_channels else x.shape[1])
    rows = x.astype(np.float64).reshape(count, -1)
    rows -= rows.mean(1, keepdims=True)
    if p.normalize_variance:
        rows /= rows.std(1, keepdims=True) + p.eps
    return rows.reshape(x.shape)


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

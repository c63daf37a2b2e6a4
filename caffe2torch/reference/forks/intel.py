"""Intel's Caffe."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.normalization import (
    batch_statistics,
    by_channel,
    scale,
)


@computes("BatchNorm", meaning="intel")
def intel_batch_norm(layer: Context, x: Array) -> Array:
    p, net = layer.fields.batch_norm_param, layer.dialect.net.fields
    mean, variance, count, *affine = (by_channel(blob, x) for blob in layer.blobs)
    if p.get("use_global_stats", layer.source.phase == "test"):
        divisor = count.item() or (1 if affine else np.inf)
        y = (x - mean / divisor) / np.sqrt(variance / divisor + p.eps)
    else:
        size, groups = p.stats_batch_size or net.bn_stats_batch_size or len(x), []
        for start in range(0, len(x), size):
            mean, variance = batch_statistics(group := x[start : start + size])
            groups.append((group - mean) / np.sqrt(variance + p.eps))
        y = np.concatenate(groups)
    for apply, blob in zip((np.multiply, np.add), affine, strict=False):
        y = apply(y, blob)
    return np.asarray(y)


@computes("Scale", meaning="intel")
def intel_scale(layer: Context, x: Array, factor: Array | None = None) -> Array:
    return scale(layer, x, factor) if layer.blobs or factor is not None else x

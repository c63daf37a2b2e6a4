"""Deep image retrieval."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes


@computes("custom_layers.AggregateLayer")
def aggregate(layer: Context, x: Array) -> Array:
    return np.asarray(x.sum(0)[None])


@computes("custom_layers.NormalizeLayer")
def normalize(layer: Context, x: Array) -> Array:
    return np.asarray(x / (np.linalg.norm(x, axis=1, keepdims=True) + 1e-8))

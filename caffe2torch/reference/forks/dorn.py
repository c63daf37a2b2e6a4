"""DORN."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes


@computes("ordinal_decode_layer.OrdinalDecodeLayer")
def ordinal_decode(layer: Context, x: Array) -> Array:
    pairs = x[:, : x.shape[1] // 2 * 2].reshape(len(x), -1, 2, *x.shape[2:])
    return np.asarray(pairs.argmax(2).sum(1, keepdims=True))

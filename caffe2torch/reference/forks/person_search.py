"""The Caffe of person search."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.shapes import as_4d


@computes("Normalize", meaning="person-search")
def sample_normalize(layer: Context, x: Array) -> Array:
    x = as_4d(x)
    return np.asarray(x / np.sqrt((x * x).sum((1, 2, 3), keepdims=True)))

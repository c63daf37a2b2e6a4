"""SENet."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes


@computes("Axpy")
def axpy(layer: Context, a: Array, x: Array, y: Array) -> Array:
    total: Array = np.einsum("nc,nchw->nchw", a.reshape(x.shape[:2]), x) + y
    return total

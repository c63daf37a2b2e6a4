"""IDN, for super-resolution."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.losses import as_rows


@computes("L1Loss")
def l1_loss(layer: Context, a: Array, b: Array) -> Array:
    return np.asarray(np.abs(as_rows(a) - as_rows(b)).sum(1).mean())

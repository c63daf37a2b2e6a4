"""CED, the crisp edge detector."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes


@computes("PeriodicShuffle")
def periodic_shuffle(layer: Context, x: Array) -> Array:
    g = layer.fields.periodic_shuffle_param.group_size
    parts = np.split(x, g * g, axis=1)
    y = np.empty((*parts[0].shape[:2], x.shape[2] * g, x.shape[3] * g), x.dtype)
    for at, part in enumerate(parts):
        y[..., at // g :: g, at % g :: g] = part
    return y

"""V-Net's Python layer."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes


@computes("pyLayer.DiceLoss")
def dice_loss(layer: Context, scores: Array, labels: Array) -> Array:
    pairs = zip(scores.argmax(1), labels.reshape(len(scores), -1) > 0.5, strict=True)
    return np.array([sum(2 * (r @ g) / (r.sum() + g.sum() + 1e-5) for r, g in pairs)])

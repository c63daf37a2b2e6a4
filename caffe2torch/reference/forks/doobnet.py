"""DOOBNet, which finds occlusion boundaries and their orientation."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.losses import as_rows, binary_total, sigmoid_costs
from caffe2torch.reference.layers.recurrent import logistic


@computes("ClassBalancedSigmoidCrossEntropyAttentionLoss")
def attention_loss(layer: Context, logits: Array, labels: Array) -> Array:
    p, (costs, labels) = (
        layer.fields.attention_loss_param,
        sigmoid_costs(logits, labels),
    )
    whole = labels.astype(int)
    kept = whole[whole != layer.fields.loss_param.get("ignore_label")]
    alpha = np.sum(kept != 1) / max(kept.size, 1)
    wrong = np.maximum(logistic(np.where(whole == 1, -1, 1) * as_rows(logits)), 1e-8)
    weights = np.where(whole == 1, alpha, 1 - alpha) * p.beta ** (wrong**p.gamma)
    return binary_total(layer, np.abs(weights * costs), labels)


@computes("OrientationSmoothL1Loss")
def orientation_loss(layer: Context, x: Array, angles: Array, mask: Array) -> Array:
    s = layer.fields.smooth_l1_loss_param.sigma**2
    wraps = ((x > np.pi) & (angles > 0)) | ((x < -np.pi) & (angles < 0))
    d = np.abs(as_rows(mask * np.where(wraps, x + angles, x - angles)))
    return np.asarray(np.where(d < 1 / s, s * d**2 / 2, d - 0.5 / s).sum() / len(x))

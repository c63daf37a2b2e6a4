"""CF-Caffe, of RADF, DSC and SAC-Net."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.losses import as_rows, binary_total, sigmoid_costs


@computes("GroupNorm")
def group_norm(layer: Context, x: Array) -> Array:
    p = layer.fields.group_norm_param
    groups = x.reshape(len(x) * p.group_num, -1).astype(np.float64)
    deviation = np.sqrt(groups.var(1, keepdims=True) + p.eps)
    y: Array = (groups - groups.mean(1, keepdims=True)) / deviation
    return y.reshape(x.shape)


@computes("IRNN", "RAT")
def sweeps(layer: Context, x: Array) -> list[Array]:
    carries = layer.blobs[0].reshape(4, -1, 1)
    slope = layer.blobs[1].reshape(-1, 1) if len(layer.blobs) > 1 else 0
    tops = [x.copy() for _ in carries]
    left, up, right, down = tops
    # Views of the tops, each with its direction of travel along the last axis.
    views = left[..., ::-1], up.swapaxes(2, 3)[..., ::-1], right, down.swapaxes(2, 3)
    for view, carry in zip(views, carries, strict=True):
        for i in range(view.shape[3]):
            t = view[..., i] + (carry * view[..., i - 1] if i else 0)
            view[..., i] = np.where(t > 0, t, slope * t)
    return tops


@computes("EltwiseAdv")
def block_product(layer: Context, x: Array, gates: Array) -> Array:
    serving = np.arange(x.shape[1]) * gates.shape[1] // x.shape[1]
    y: Array = x * gates[:, serving]
    return y


@computes("SigmoidCrossEntropyLossBERweight")
def error_weighted_loss(layer: Context, logits: Array, labels: Array) -> Array:
    costs, labels = sigmoid_costs(logits, labels)
    truth, said = labels[-1] > 0.5, as_rows(logits)[-1] > 0.5
    for side in (True, False):
        missed = np.mean(said[truth == side] != side) if side in truth else 1
        costs[(labels > 0.5) == side] *= np.mean(truth != side) + missed
    return binary_total(layer, costs, labels)

"""MSRNet."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.pspnet import cropped, interp, sample, target
from caffe2torch.reference.layers.losses import sigmoid_costs


@computes("Interp", meaning="msrnet")
def interp_even(layer: Context, x: Array, like: Array | None = None) -> Array:
    p = layer.fields.interp_param
    if like is not None or p.is_seglabel:
        return interp(layer, x, like)
    x = cropped(p, x)
    odd = x.shape[2] % 2
    x = x[:, :, : x.shape[2] - odd, : x.shape[3] - odd]
    size = [
        n + odd for n in target(p, x, lambda n: n // p.shrink_factor * p.zoom_factor)
    ]
    return sample(x, size, np.divide(x.shape[2:], size))


@computes("SigmoidCrossEntropyLoss", meaning="msrnet")
def msrnet_sigmoid_loss(layer: Context, logits: Array, labels: Array) -> Array:
    costs, labels = sigmoid_costs(logits, labels)
    total = 10 * costs[labels == 1].sum() + costs[labels == 0].sum()
    return np.asarray(total / len(costs))

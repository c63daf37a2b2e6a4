"""DeepSkeleton."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.hed import hed_sigmoid_loss, mapped_crop
from caffe2torch.reference.layers.losses import divisor, softmax_costs

computes("Crop", meaning="deepskeleton")(mapped_crop)


@computes("Quantize")
def scale_classes(layer: Context, scales: Array) -> Array:
    return np.where(scales < 200, np.digitize(scales, [1, 12, 36, 80]), 0)


@computes("Rescale")
def scale_targets(layer: Context, scales: Array) -> list[Array]:
    field = layer.fields.rescale_param.rf
    inside = (scales < field) & (np.abs(scales) > 1e-4)
    return [np.where(inside, 2 * scales / field - 1, 0), inside]


@computes("SoftmaxWithLoss", meaning="deepskeleton")
def balanced_softmax_loss(layer: Context, scores: Array, labels: Array) -> Array:
    p, axis = layer.fields.loss_param, layer.fields.softmax_param.axis
    labels = np.where(labels < scores.shape[axis], labels, 0)
    costs, kept = softmax_costs(layer, p, scores, labels)
    others, zeros = costs[kept != 0], costs[kept == 0]
    total = (zeros.size * others.sum() + others.size * zeros.sum()) / max(kept.size, 1)
    batch = int(np.prod(scores.shape[:axis]))
    size = divisor(p, "VALID", kept.size, labels.size, batch, newer=False)
    return np.asarray(total / size)


@computes("SigmoidCrossEntropyLoss", meaning="deepskeleton")
def skeleton_sigmoid_loss(layer: Context, logits: Array, labels: Array) -> Array:
    return hed_sigmoid_loss(layer, logits, labels != 0)

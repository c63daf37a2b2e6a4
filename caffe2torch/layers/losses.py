"""Loss layers. A top holds the unweighted value, as in Caffe."""

import math

from caffe2torch.graph import Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.registry import converts
from caffe2torch.reader.message import Message


def normalization(p: Message, default: str) -> str:
    """A loss's divisor: `normalization` wins over the older `normalize`."""
    older = {True: "VALID", False: "BATCH_SIZE", None: default}[p.get("normalize")]
    return str(p.get("normalization", older)).lower()


@converts("SoftmaxWithLoss")
def softmax_with_loss(layer: LayerContext, scores: Value, labels: Value) -> Value:
    """Cross-entropy with Caffe's divisors and `ignore_label`."""
    p = layer.fields.loss_param
    axis = layer.axis(layer.fields.softmax_param.axis, scores)
    if math.prod(scores.shape) != scores.shape[axis] * math.prod(labels.shape):
        raise layer.mismatch(scores, labels)
    loss = module("SoftmaxLoss", p.get("ignore_label"), normalization(p, "VALID"), axis)
    return layer.module(loss, scores, labels, shape=(), role="loss")

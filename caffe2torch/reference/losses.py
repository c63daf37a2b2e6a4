"""Loss layers."""

import numpy as np

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.message import Message
from caffe2torch.reference.activations import probabilities
from caffe2torch.reference.forward import Context, computes


def divisor(p: Message, default: str, counted: Array, batch: int) -> int:
    if p.has("normalize"):
        default = "VALID" if p.normalize else "BATCH_SIZE"
    sizes = {
        "VALID": counted.sum(),
        "FULL": counted.size,
        "BATCH_SIZE": batch,
        "NONE": 1,
    }
    return max(1, int(sizes[p.get("normalization", default)]))


@computes("SoftmaxWithLoss")
def softmax_with_loss(layer: Context, scores: Array, labels: Array) -> Array:
    p, axis = layer.fields.loss_param, layer.fields.softmax_param.axis
    rows = np.moveaxis(probabilities(scores, axis), axis, -1)
    rows, labels = rows.reshape(-1, scores.shape[axis]), labels.ravel().astype(int)
    counted = labels != p.get("ignore_label")
    chosen = np.maximum(rows[counted, labels[counted]], np.finfo(np.float32).tiny)
    batch = int(np.prod(scores.shape[:axis]))
    total = -np.log(chosen).sum(dtype=np.float64)
    return np.asarray(total / divisor(p, "VALID", counted, batch))

"""CASENet."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.losses import as_rows


@computes("MultiChannelReweightedSigmoidCrossEntropyLoss")
def multi_label_edge_loss(layer: Context, logits: Array, labels: Array) -> Array:
    total = 0.0
    for x, label in zip(logits, labels, strict=True):
        words = np.ascontiguousarray(label.reshape(len(label), -1).T, "<f4")
        bits = np.unpackbits(words.view(np.uint8), axis=1, bitorder="little") == 1
        kept = ~bits[:, -1]
        x, bits = as_rows(x).T[kept], bits[kept]
        edges, is_set = bits.any(1).sum(), bits[:, : x.shape[1]]
        positive = (len(x) - edges) * np.logaddexp(0, -x[is_set]).sum()
        negative = edges * np.logaddexp(0, x[~is_set]).sum()
        total += (positive + negative) / max(1, len(x))
    return np.asarray(total / len(logits))

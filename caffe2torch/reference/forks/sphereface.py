"""SphereFace."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes


@computes("MarginInnerProduct")
def margin_inner_product(layer: Context, x: Array, labels: Array) -> list[Array]:
    """The first pass after loading."""
    p = layer.fields.margin_inner_product_param
    margin = ["SINGLE", "DOUBLE", "TRIPLE", "QUADRUPLE"].index(p.type) + 1
    decay = np.power(1.0 + p.gamma * (p.iteration + 1), -p.power)
    share = max(p.base * decay, p.lambda_min)
    rows = x.reshape(labels.size, -1).astype(float)
    classes = layer.blobs[0].reshape(p.num_output, -1)
    y = rows @ (classes / np.linalg.norm(classes, axis=1, keepdims=True)).T
    true = (np.arange(len(y)), labels.astype(int).ravel())
    length = np.linalg.norm(rows, axis=1)
    angle = margin * np.arccos(np.clip(y[true] / length, -1, 1))
    k = np.floor(angle / np.pi)
    psi = (-1) ** k * np.cos(angle) - 2 * k
    y[true] = (length * psi + share * y[true]) / (1 + share)
    return [y.reshape(*x.shape[: p.axis], -1), np.array([share])]

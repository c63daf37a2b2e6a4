"""Products with one learned matrix."""

import math

from caffe2torch.reference.context import Array, Context, computes


@computes("InnerProduct")
def inner_product(layer: Context, x: Array) -> Array:
    p = layer.fields.inner_product_param
    rows = x.reshape(*x.shape[: p.axis], math.prod(x.shape[p.axis :]))  # maybe no rows
    if p.transpose:
        y: Array = rows @ layer.blobs[0].reshape(-1, p.num_output)
    else:
        y = rows @ layer.blobs[0].reshape(p.num_output, -1).T
    return y + layer.blobs[1].ravel() if p.bias_term else y


@computes("Embed")
def embed(layer: Context, indices: Array) -> Array:
    p = layer.fields.embed_param
    y: Array = layer.blobs[0].reshape(-1, p.num_output)[indices.astype(int)]
    return y + layer.blobs[1].ravel() if p.bias_term else y

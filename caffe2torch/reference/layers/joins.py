"""Layers that join several bottoms into one top."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes


@computes("Eltwise")
def eltwise(layer: Context, *terms: Array) -> Array:
    p = layer.fields.eltwise_param
    if p.operation == "SUM" and p.coeff:
        terms = tuple(c * term for c, term in zip(p.coeff, terms, strict=True))
    combine = {"SUM": np.add, "PROD": np.multiply, "MAX": np.maximum}[p.operation]
    y: Array = combine.reduce(terms)
    return y


@computes("Concat")
def concat(layer: Context, *parts: Array) -> Array:
    p = layer.fields.concat_param
    return np.concatenate(parts, p.get("concat_dim", p.axis))

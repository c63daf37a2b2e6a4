"""NormFace."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.linear import inner_product
from caffe2torch.reference.layers.shapes import as_4d


@computes("Normalize", meaning="normface")
def normface_normalize(layer: Context, x: Array) -> list[Array]:
    order = 1 if layer.fields.normalize_param.normalize_type == "L1" else 2
    x = as_4d(x)
    length = ((abs(x) ** order).sum(1, keepdims=True) + 1e-6) ** (1 / order)
    return [x / length, length]


@computes("InnerProduct", meaning="normface")
def normface_inner_product(
    layer: Context, x: Array, weight: Array | None = None
) -> Array:
    p = layer.fields.inner_product_param
    if weight is not None:
        return np.asarray(x.reshape(*x.shape[: p.axis], -1) @ weight.T)
    if p.normalize:
        rows = layer.blobs[0].reshape(p.num_output, -1)
        rows = rows / np.sqrt((rows * rows).sum(1, keepdims=True) + 1e-6)
        layer = replace(layer, blobs=[rows, *layer.blobs[1:]])
    return inner_product(layer, x)


@computes("Flip")
def flip(layer: Context, x: Array) -> Array:
    p = layer.fields.flip_param
    return x[:, :, :: -1 if p.flip_height else 1, :: -1 if p.flip_width else 1]


@computes("Local")
def local(layer: Context, x: Array) -> Array:
    p = layer.fields.local_param
    x = np.pad(x, [(0, 0)] * 2 + [(p.pad, p.pad)] * 2)
    windows = sliding_window_view(x, (p.kernel_size, p.kernel_size), (2, 3))
    windows = windows[:, :, :: p.stride, :: p.stride]
    _, channels, height, width, *kernel = windows.shape
    filters = layer.blobs[0].reshape(-1, channels, *kernel, height, width)
    y: Array = np.einsum("nchwij,mcijhw->nmhw", windows, filters)
    return y + layer.blobs[1].reshape(y.shape[1:]) if p.bias_term else y

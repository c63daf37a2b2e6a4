"""DeconvNet's unpooling, on which SegNet's and ParseNet's build."""

from collections.abc import Sequence

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.windows import spatial


def scatter(x: Array, mask: Array, size: Sequence[int]) -> Array:
    """Of values with the same place, the last wins."""
    values, places = (a.reshape(x.shape[0] * x.shape[1], -1) for a in (x, mask))
    y = np.zeros((len(values), size[0] * size[1]), np.float32)
    y[np.arange(len(y))[:, None], places.astype(int)] = values
    return y.reshape(*x.shape[:2], *size)


def fill_windows(
    x: Array, how: str, kernel: Array, stride: Array, pad: Array, size: Array
) -> Array:
    y, cover = np.zeros((*x.shape[:2], *size), np.float32), np.zeros(size, np.float32)
    for pixel in np.ndindex(*x.shape[2:]):
        value, start = x[(..., *pixel)], np.multiply(pixel, stride) - pad
        if how in ("MAX", "FIXED"):
            place = start if how == "MAX" else start + (kernel - 1) // 2
            y[(..., *np.clip(place, 0, size - 1))] = value
            continue
        end = np.minimum(start + kernel, size + pad)
        area = np.prod(end - start) if how in ("AVE", "DIV") else 1
        rows, columns = map(slice, np.maximum(start, 0), end)
        y[..., rows, columns] += (value / area)[..., None, None]
        cover[rows, columns] += 1
    return y / np.maximum(cover, 1) if how in ("DIV", "REP") else y


def window_fields(layer: Context, prefix: str) -> tuple[Array, Array, Array]:
    p = layer.fields.unpooling_param
    return (
        np.array(spatial(p, f"{prefix}kernel_size", 2)),
        np.array(spatial(p, f"{prefix}stride", 2, 1)),
        np.array(spatial(p, f"{prefix}pad", 2)),
    )


@computes("Unpooling", "UNPOOLING")
def unpooling(layer: Context, x: Array, mask: Array | None = None) -> Array:
    return unpooled(layer, x, mask, grows=layer.source.type == "UNPOOLING")


def unpooled(layer: Context, x: Array, mask: Array | None, grows: bool) -> Array:
    p, n = layer.fields.unpooling_param, np.array(x.shape[2:])
    kernel, stride, pad = window_fields(layer, "")
    size = (n - 1) * stride + kernel - 2 * pad
    if all(given := spatial(p, "unpool_size", 2)):
        size = np.array(given)
    elif grows:
        size = np.maximum(size, n * stride + 1)
    if p.unpool == "MAX" and mask is not None:
        return scatter(x, mask, size.tolist())
    return fill_windows(x, p.unpool, kernel, stride, pad, size)

"""PSPNet, whose Caffe also keeps some older meanings of stock layers."""

from collections.abc import Callable, Sequence

import numpy as np

from caffe2torch.reference.context import Array, Context, Message, computes
from caffe2torch.reference.layers.losses import sigmoid_costs
from caffe2torch.reference.layers.normalization import batch_statistics, by_channel


@computes("BN")
def pspnet_bn(layer: Context, x: Array) -> Array:
    p = layer.fields.bn_param
    slope, bias, mean, variance = (by_channel(blob, x) for blob in layer.blobs)
    if layer.source.phase == "train" and not p.frozen:
        mean, variance = batch_statistics(x)
    y: Array = (x - mean) * (slope / np.sqrt(variance + p.eps)) + bias
    return y


def sample(x: Array, size: Sequence[int], steps: Array, nearest: bool = False) -> Array:
    """Read `x` at points that lie `steps` apart, from its first pixel on."""
    for axis, count, step in zip((2, 3), size, steps, strict=True):
        positions = np.arange(count, dtype=np.float32) * np.float32(step)
        below = positions.astype(int)
        share = (positions - below).astype(np.float32).reshape(-1, *[1] * (3 - axis))
        above = np.minimum(below + 1, x.shape[axis] - 1)
        first, second = x.take(below, axis), x.take(above, axis)
        if nearest:
            x = np.where(share < 0.5, first, second)
        else:
            first *= 1 - share
            second *= share
            x = np.add(first, second, out=first)
    return x


def resize(x: Array, size: Sequence[int], nearest: bool = False) -> Array:
    """Resize so that the corner pixels stay on the corners."""
    steps = np.subtract(x.shape[2:], 1) / np.maximum(np.subtract(size, 1), 1)
    return sample(x, size, steps, nearest)


def cropped(p: Message, x: Array) -> Array:
    x = x.reshape(*x.shape, *[1] * (4 - x.ndim))
    rows, columns = (slice(-p.pad_beg, n + p.pad_end) for n in x.shape[2:])
    return x[..., rows, columns]


def target(p: Message, x: Array, scale: Callable[[int], int]) -> list[int]:
    one_factor = p.has("zoom_factor") != p.has("shrink_factor")
    if p.has("height") and p.has("width") and not one_factor:
        return [p.height, p.width]
    return [scale(n) for n in x.shape[2:]]


@computes("Interp", "InterpAdvance")
def interp(layer: Context, x: Array, like: Array | None = None) -> Array:
    p = layer.fields.interp_param
    x = cropped(p, x)
    if like is not None:
        return resize(x, like.shape[2:])
    size = target(p, x, lambda n: (n - 1) // p.shrink_factor * p.zoom_factor + 1)
    return resize(x, size, p.is_seglabel)


@computes("SpatialProduct")
def spatial_product(layer: Context, x: Array, weights: Array) -> Array:
    y: Array = x * weights
    return y


@computes("Exp", meaning="pspnet")
def pspnet_exp(layer: Context, x: Array) -> Array:
    p = layer.fields.exp_param
    growth = np.power(np.e if p.base == -1 else p.base, p.scale * x)
    y: Array = np.power(float(p.base), p.shift) * growth
    return y


@computes("SigmoidCrossEntropyLoss", meaning="pspnet")
def pspnet_sigmoid_loss(layer: Context, logits: Array, labels: Array) -> Array:
    return np.asarray(sigmoid_costs(logits, labels)[0].sum() / len(logits))

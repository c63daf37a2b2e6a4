"""Crops to the size of a second bottom."""

from collections.abc import Sequence

import numpy as np

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.message import Message
from caffe2torch.reader.net import Layer
from caffe2torch.reference.forward import Context, computes


def cut(x: Array, like: Array, axis: int, starts: Sequence[int]) -> Array:
    spans = (
        slice(at, at + n) for at, n in zip(starts, like.shape[axis:], strict=False)
    )
    return x[(slice(None),) * axis + tuple(spans)]


@computes("Crop")
def crop(layer: Context, x: Array, like: Array) -> Array:
    p = layer.fields.crop_param
    axis = p.axis % x.ndim
    return cut(x, like, axis, np.resize(p.offset or 0, x.ndim - axis).tolist())


@computes("AutoCrop")
@computes("Crop", meaning="hed")
def mapped_crop(layer: Context, x: Array, like: Array) -> Array:
    """Starts at the pixel of `x` that is centred where the first of `like` is."""
    makers: dict[str, Layer] = {}
    for other in reversed(layer.dialect.net.layers):
        makers.update((top.name, other) for top in other.tops)
    paths = [lineage(bottom.name, makers) for bottom in layer.source.bottoms]
    shared = set(paths[0]) & set(paths[1])
    own, other_centres = (
        centres([makers[name] for name in path if name not in shared]) for path in paths
    )
    starts = (other_centres[0] - own[0]) / (own[1] - own[0])
    return cut(x, like, 2, np.rint(starts).astype(int).tolist())


def lineage(name: str, makers: dict[str, Layer]) -> list[str]:
    """A blob and those that it is aligned with, back to an input."""
    path = [name]
    while bottoms := (maker := makers[path[-1]]).bottoms:
        fits_last = maker.type in ("Crop", "AutoCrop", "UnPooling")
        path.append(bottoms[-1 if fits_last else 0].name)
    return path


def centres(layers: Sequence[Layer]) -> Array:
    """Where pixels (0, 0) and (1, 1) come from, back through these layers."""
    points = np.array([[0.0, 0.0], [1.0, 1.0]])
    for layer in layers:
        if layer.type in ("Convolution", "Deconvolution"):
            stride, middle = window(layer.fields.convolution_param)
        elif layer.type == "Pooling":
            stride, middle = window(layer.fields.pooling_param)
        elif layer.type == "UnPooling" and len(layer.bottoms) == 1:
            stride, middle = window(layer.fields.unpooling_param, "out_")
        else:
            continue
        if layer.type in ("Convolution", "Pooling"):
            points = points * stride + middle
        else:
            points = (points - middle) / stride
    return points


def window(p: Message, prefix: str = "") -> tuple[Array, Array]:
    """The stride, and the middle of the first window, for rows and columns."""

    def pair(stem: str, default: int, suffix: str = "") -> Array:
        both = np.resize(p.all(prefix + stem + suffix) or default, 2)
        sides = zip("hw", both, strict=True)
        return np.array([p.get(f"{prefix}{stem}_{side}", n) for side, n in sides])

    dilation = pair("dilation", 1) * pair("hole", 1) * pair("filter_stride", 1)
    reach = dilation * (pair("kernel", 1, "_size") - 1)
    return pair("stride", 1), reach / 2 - pair("pad", 0)

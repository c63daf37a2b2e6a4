"""HED, and RCF after it."""

from collections.abc import Sequence

import numpy as np

from caffe2torch.net.layer import Layer
from caffe2torch.reference.context import Array, Context, Message, computes
from caffe2torch.reference.layers.losses import sigmoid_costs
from caffe2torch.reference.layers.shapes import cut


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


@computes("SigmoidCrossEntropyLoss", meaning="cpfp")
@computes("SigmoidCrossEntropyLoss", meaning="hed")
def hed_sigmoid_loss(layer: Context, logits: Array, labels: Array) -> Array:
    return _balanced(logits, labels, layer.fields.loss_param.weight)


@computes("SigmoidCrossEntropyLoss", meaning="rcf")
def rcf_sigmoid_loss(layer: Context, logits: Array, labels: Array) -> Array:
    return _balanced(logits, labels, 1.1)


def _balanced(logits: Array, labels: Array, factor: float) -> Array:
    total = 0.0
    for cost, label in zip(*sigmoid_costs(logits, labels), strict=True):
        ones, zeros = cost[label == 1], cost[label == 0]
        balanced = zeros.size * ones.sum() + factor * ones.size * zeros.sum()
        total += balanced / (ones.size + zeros.size)
    return np.asarray(total / len(logits))

"""From a net's outputs to probabilities, and from those to a map of the image."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from caffe2torch.commands.run.engine import Blobs
from caffe2torch.compiler.ir.kinds import OutputKind
from caffe2torch.compiler.preprocessing.signature import Output
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import ConversionError
from caffe2torch.runtime.preprocessing import Preprocessing

Size = tuple[int, int]

_BAND = 2**18  # values
_CLASSES_AT_ONCE = 8  # 150 classes of a photograph would take gigabytes


def probabilities(
    stream: Iterator[Blobs], outputs: Sequence[Output], preprocessing: PreprocessingSpec
) -> Tensor:
    """C x h x w for the next input, whose mirror image follows if there is one."""
    blobs, mirrored = next(stream), next(stream) if preprocessing.mirror else None
    found = []
    for output in outputs:
        name, kind = output.name, output.kind
        if len(blobs[name]) != 1:
            raise ConversionError(
                f"{name!r} has {len(blobs[name])} rows for one image, as a detector's "
                "regions do. Pass --as raw for the arrays."
            )
        x = blobs[name][0].float()
        apart = preprocessing.multi_label or not output.competes
        if mirrored:
            mirror = mirrored[name][0].float()
            x = _in_bands(partial(_with_mirror, kind, apart), x, mirror)
        elif kind is OutputKind.LOGITS and not (preprocessing.levels and apart):
            x = _in_bands(partial(_from_logits, apart), x)
        found.append(x)
    return torch.stack(found).mean(0) if len(found) > 1 else found[0]


def _in_bands(work: Callable[..., Tensor], *maps: Tensor) -> Tensor:
    """A few rows at a time, so that the steps on a large map stay in the cache."""
    first = maps[0]
    if first.dim() != 3 or first.numel() <= _BAND or not first.is_cpu:
        return work(*maps)
    result, rows = first.new_empty(first.shape), max(1, _BAND // first[:, 0].numel())
    for top in range(0, first.shape[1], rows):
        result[:, top : top + rows] = work(*(x[:, top : top + rows] for x in maps))
    return result


def _with_mirror(kind: OutputKind, apart: bool, x: Tensor, mirror: Tensor) -> Tensor:
    if kind is OutputKind.PROBABILITIES:
        x, mirror = _logits(x, apart), _logits(mirror, apart)
    return _from_logits(apart, x + mirror.flip(-1))


def _from_logits(apart: bool, x: Tensor) -> Tensor:
    return x.sigmoid() if apart else x.softmax(0)


def _logits(p: Tensor, apart: bool) -> Tensor:
    """Up to a constant that a softmax ignores."""
    return p.logit(1e-7) if apart else p.clamp(min=torch.finfo(p.dtype).tiny).log()


def grayscale_maps(
    scales: Sequence[Tensor],
    size: Size,
    preprocessing: PreprocessingSpec,
    steps: Preprocessing,
) -> Tensor:
    """K x H x W in 0..1. K is 1, unless each class has a map of its own."""
    low, high = preprocessing.levels or (0, 1)
    planes = (p if preprocessing.multi_label else p[-1:] for p in scales)
    if preprocessing.foreground:
        planes = (1 - p[:1] for p in scales)
    clipped = (((p - low) / (high - low)).clamp(0, 1) for p in planes)
    if preprocessing.stretch == "max-first":
        clipped = (_stretched(p, 0) for p in clipped)
    if preprocessing.stretch == "min-max-first":
        clipped = (_stretched(p, p.min()) for p in clipped)
    back = Preprocessing(**preprocessing.back) if preprocessing.back else steps
    x = torch.stack([back.resize(p, size) for p in clipped]).mean(0)
    if preprocessing.blur:  # OpenCV's 5x5 Gaussian
        taps = x.new_tensor([1, 4, 6, 4, 1]) / 16
        mode = "reflect" if min(size) > 2 else "replicate"
        padded = F.pad(x[:, None], (2, 2, 2, 2), mode)
        x = F.conv2d(padded, taps.outer(taps)[None, None])[:, 0]
    if preprocessing.stretch == "min-max":
        x = _stretched(x, x.min())
    x = x.clamp(0, 1)
    return _stretched(x, 0) if preprocessing.stretch == "max" else x


def _stretched(x: Tensor, black: Tensor | float) -> Tensor:
    span = x.max() - black
    return (x - black) / span if span > 1e-6 else x  # below that it is rounding noise


def class_planes(
    scales: Sequence[Tensor], size: Size, steps: Preprocessing, renormalise: bool
) -> Iterator[Tensor]:
    """The classes' probabilities at the image's size, a few classes at a time."""
    # Resizing is linear, so the sum of the resized planes is the resized sum.
    sums = [steps.resize(p.sum(0, True), size) if renormalise else 1 for p in scales]
    for first in range(0, len(scales[0]), _CLASSES_AT_ONCE):
        parts = (p[first : first + _CLASSES_AT_ONCE] for p in scales)
        shares = [steps.resize(p, size) / s for p, s in zip(parts, sums, strict=True)]
        yield torch.stack(shares).mean(0) if len(shares) > 1 else shares[0]


def likeliest(planes: Iterator[Tensor]) -> Tensor:
    """H x W: the class with the largest value, the first in a tie."""
    best, classes = next(planes).max(0)
    for turn, part in enumerate(planes, 1):
        values, at = part.max(0)
        classes = torch.where(values > best, at + turn * _CLASSES_AT_ONCE, classes)
        best = torch.maximum(best, values)
    return classes


def restored(x: Tensor, preprocessing: PreprocessingSpec) -> Tensor:
    """C x h x w in 0..255 and RGB, from an image in the terms of the net's input."""
    mean = x.new_tensor(preprocessing.mean)
    if mean.dim() == 3:
        mean = F.interpolate(mean[None], x.shape[1:], mode="bilinear")[0]
    else:
        mean = mean.view(-1, 1, 1)
    x = x.flip(0) if preprocessing.rgb else x
    return (x / preprocessing.scale + (mean if len(x) == 3 else mean.mean(0))).flip(0)


def class_numbers(x: Tensor, size: Size) -> Tensor:
    """H x W, from a net that ends in its own argmax."""
    return F.interpolate(x[None, :1], size, mode="nearest-exact")[0, 0].long()

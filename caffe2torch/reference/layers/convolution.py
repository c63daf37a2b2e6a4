"""Convolutions of every kind, and Im2col."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.windows import spatial

Sizes = Sequence[int]
_MOST_COLUMNS = 1 << 24  # values


class Taps:
    """Where each tap of a kernel falls on a map of (N, C, ...), once that is padded."""

    def __init__(self, kernel: Sizes, stride: Sizes, pad: Sizes, gap: Sizes) -> None:
        self.kernel, self.stride, self.pad, self.gap = (
            np.array(sizes, int) for sizes in (kernel, stride, pad, gap)
        )
        self.reach = self.gap * (self.kernel - 1) + 1

    @classmethod
    def of(cls, layer: Context, axes: int) -> "Taps":
        p = layer.fields.convolution_param
        gaps = [spatial(p, n, axes, 1) for n in ("dilation", "hole", "filter_stride")]
        stride, pad = spatial(p, "stride", axes, 1), spatial(p, "pad", axes)
        return cls(spatial(p, "kernel_size", axes), stride, pad, np.prod(gaps, axis=0))

    def places(self, counts: Sizes) -> Iterator[tuple[slice, ...]]:
        for tap in np.ndindex(*self.kernel):
            starts = self.gap * np.array(tap, int)
            ends = starts + (np.array(counts, int) - 1) * self.stride + 1
            yield (slice(None), slice(None), *map(slice, starts, ends, self.stride))

    def read(self, x: Array) -> Iterator[Array]:
        """What each tap sees. Caffe's count of windows rounds towards zero."""
        spare = np.array(x.shape[2:], int) + 2 * self.pad - self.reach
        counts = np.trunc(spare / self.stride).astype(int) + 1
        ends = self.pad + np.maximum(-spare, 0)
        if ends.any():
            x = np.pad(x, [(0, 0), (0, 0), *zip(self.pad, ends, strict=True)])
        return (x[place] for place in self.places(counts))


def as_maps(layer: Context, x: Array) -> tuple[tuple[int, ...], Array]:
    """The batch's shape, and `x` with a single batch axis."""
    axis = layer.fields.convolution_param.axis
    return x.shape[:axis], x.reshape(-1, *x.shape[axis:])


def add_bias(y: Array, blobs: list[Array]) -> Array:
    return y + blobs[1].reshape(-1, *[1] * (y.ndim - 2)) if blobs[1:] else y


def correlate(x: Array, blobs: list[Array], taps: Taps, groups: int) -> Array:
    """Caffe's im2col and matrix product, for a band of the top's rows at a time."""
    seen = list(taps.read(x))
    shape, depth = seen[0].shape[2:], x.shape[1] // groups * len(seen)
    filters = blobs[0].reshape(groups, -1, depth)
    y = np.empty((len(x), *filters.shape[:2], math.prod(shape)), np.float32)
    width = math.prod(shape[1:])
    step = max(_MOST_COLUMNS // (len(x) * groups * depth * width), 1)
    for top in range(0, math.prod(shape[:1]), step):
        band = [tap[:, :, top : top + step] for tap in seen] if shape else seen
        columns = np.stack(band, axis=2) if band[1:] else band[0]
        columns = columns.reshape(len(x), groups, depth, -1)
        np.matmul(filters, columns, out=y[..., top * width : (top + step) * width])
    return add_bias(y.reshape(len(x), -1, *shape), blobs)


@computes("Convolution")
def convolution(layer: Context, *bottoms: Array) -> list[Array]:
    tops = []
    for batch, x in (as_maps(layer, bottom) for bottom in bottoms):
        taps = Taps.of(layer, x.ndim - 2)
        y = correlate(x, layer.blobs, taps, layer.fields.convolution_param.group)
        tops.append(y.reshape(batch + y.shape[1:]))
    return tops


@computes("Deconvolution")
def deconvolution(layer: Context, *bottoms: Array) -> list[Array]:
    p, tops = layer.fields.convolution_param, []
    for batch, x in (as_maps(layer, bottom) for bottom in bottoms):
        taps, size = Taps.of(layer, x.ndim - 2), x.shape[2:]
        rows = x.reshape(len(x), p.group, x.shape[1] // p.group, -1)
        filters = layer.blobs[0].reshape(*rows.shape[1:3], -1, taps.kernel.prod())
        padded = (np.array(size, int) - 1) * taps.stride + taps.reach
        y = np.zeros((len(x), p.num_output, *padded), np.float32)
        for tap, place in enumerate(taps.places(size)):
            matrices = np.ascontiguousarray(filters[..., tap].swapaxes(1, 2))
            y[place] += (matrices @ rows).reshape(len(x), -1, *size)
        inner = (slice(None), slice(None), *map(slice, taps.pad, padded - taps.pad))
        y = add_bias(y[inner], layer.blobs)
        tops.append(y.reshape(batch + y.shape[1:]))
    return tops


@computes("Im2col")
def im2col(layer: Context, x: Array) -> Array:
    batch, x = as_maps(layer, x)
    columns = np.stack(list(Taps.of(layer, x.ndim - 2).read(x)), axis=2)
    return columns.reshape(*batch, -1, *columns.shape[3:])

"""Pooling over regions of interest. Bins are cut in float32, as Caffe cuts them."""

import math
from collections.abc import Iterator

import numpy as np

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.message import Message
from caffe2torch.reference.forward import Context, computes
from caffe2torch.reference.windows import spatial

f32 = np.float32
Ends = tuple[f32, f32]


def _nearest(x: f32) -> int:
    return int(math.copysign(math.floor(abs(float(x)) + 0.5), x))


def _between(start: int, end: int) -> slice:
    return slice(max(start, 0), max(end, 0))


def _regions(rois: Array) -> Iterator[tuple[int, Ends, Ends]]:
    for image, x1, y1, x2, y2 in rois.reshape(-1, 5):
        yield int(image), (y1, y2), (x1, x2)


def _on_map(p: Message, ends: Ends) -> Ends:
    pad = (ends[1] - ends[0] + f32(1)) * f32(p.pad_ratio)
    scale = f32(p.spatial_scale)
    return (ends[0] - pad) * scale, (ends[1] + pad) * scale


@computes("ROIPooling")
def roi_pooling(layer: Context, x: Array, rois: Array) -> Array:
    def cells(ends: Ends, count: int) -> Iterator[slice]:
        a, b = map(_nearest, _on_map(p, ends))
        size = f32(max(b - a + 1, 1)) / f32(count)
        for i in range(count):
            start, end = math.floor(f32(i) * size), math.ceil(f32(i + 1) * size)
            yield _between(a + start, a + end)

    p = layer.fields.roi_pooling_param
    height, width = spatial(p, "pooled_size", 2)
    y = np.zeros((len(rois), x.shape[1], height, width), f32)
    for pooled, (image, down, across) in zip(y, _regions(rois), strict=True):
        for i, rows in enumerate(cells(down, height)):
            for j, columns in enumerate(cells(across, width)):
                if (window := x[image, :, rows, columns]).size:
                    pooled[:, i, j] = window.max((1, 2))
    return y


@computes("PSROIPooling")
def psroi_pooling(layer: Context, x: Array, rois: Array) -> Array:
    def cells(ends: Ends) -> Iterator[slice]:
        a = f32(_nearest(ends[0])) * f32(p.spatial_scale)
        b = f32(_nearest(ends[1]) + 1) * f32(p.spatial_scale)
        size = np.maximum(b - a, f32(0.1)) / f32(g)
        for i in range(g):
            start, end = f32(i) * size + a, f32(i + 1) * size + a
            yield _between(math.floor(start), math.ceil(end))

    p = layer.fields.psroi_pooling_param
    g = p.group_size
    y = np.zeros((len(rois), p.output_dim, g, g), f32)
    for pooled, (image, down, across) in zip(y, _regions(rois), strict=True):
        for i, rows in enumerate(cells(down)):
            for j, columns in enumerate(cells(across)):
                if (window := x[image, i * g + j :: g * g, rows, columns]).size:
                    pooled[:, i, j] = window.mean((1, 2))
    return y


@computes("ROIAlign")
def roi_align(layer: Context, x: Array, rois: Array) -> Array:
    def weights(ends: Ends, count: int, length: int) -> Array:
        """How much each pixel of an axis gives to each point."""
        a, b = (end - f32(0.5) for end in _on_map(p, ends))
        points = a + np.arange(count + 1, dtype=f32)[:, None] * ((b - a) / f32(count))
        counts = (b > a) & (points >= -0.5) & (points <= length - 0.5)
        distances = np.abs(points.clip(0, length - 1) - np.arange(length))
        return np.asarray(np.maximum(1 - distances, 0) * counts, f32)

    p = layer.fields.roi_pooling_param
    height, width = spatial(p, "pooled_size", 2)
    y = np.zeros((len(rois), x.shape[1], height + 1, width + 1), f32)
    for index, (image, down, across) in enumerate(_regions(rois)):
        rows = weights(down, height, x.shape[2])
        y[index] = rows @ x[image] @ weights(across, width, x.shape[3]).T
    return y

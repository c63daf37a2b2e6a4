"""Cascade R-CNN."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.faster_rcnn import Ends, f32, on_map, regions
from caffe2torch.reference.forks.mscnn import best_of, placed
from caffe2torch.reference.layers.shapes import as_4d
from caffe2torch.reference.layers.windows import spatial


@computes("ROIAlign")
def roi_align(layer: Context, x: Array, rois: Array) -> Array:
    def weights(ends: Ends, count: int, length: int) -> Array:
        """How much each pixel of an axis gives to each point."""
        a, b = (end - f32(0.5) for end in on_map(p, ends))
        points = a + np.arange(count + 1, dtype=f32)[:, None] * ((b - a) / f32(count))
        counts = (b > a) & (points >= -0.5) & (points <= length - 0.5)
        distances = np.abs(points.clip(0, length - 1) - np.arange(length))
        return np.asarray(np.maximum(1 - distances, 0) * counts, f32)

    p = layer.fields.roi_pooling_param
    height, width = spatial(p, "pooled_size", 2)
    y = np.zeros((len(rois), x.shape[1], height + 1, width + 1), f32)
    for index, (image, down, across) in enumerate(regions(rois)):
        rows = weights(down, height, x.shape[2])
        y[index] = rows @ x[image] @ weights(across, width, x.shape[3]).T
    return y


@computes("BoxGroupOutput")
def box_group_output(layer: Context, *maps: Array) -> list[Array]:
    p, images = layer.fields.box_group_output_param, []
    for image in range(len(maps[0]) // len(p.box_group_param[0].field_h)):
        found = []
        for x, deltas, group in zip(
            maps[::2], maps[1::2], p.box_group_param, strict=True
        ):
            anchors, each = zip(group.field_w, group.field_h, strict=True), []
            for at, sides in enumerate(anchors, image * len(group.field_h)):
                boxes = placed(layer, p, deltas[at], *sides, group.stride)
                start = np.maximum(boxes[:, :2], 0)
                end = np.minimum(
                    boxes[:, 2:] - 1, np.array(x.shape[:1:-1]) * group.stride
                )
                each.append(np.column_stack([start, end, 1 - x[at, 0].ravel()]))
            found.append(np.stack(each, 1).reshape(-1, 5))
        images.append(np.concatenate(found))
    return best_of(p, images, 1)


@computes("ScaleRoute")
def scale_route(layer: Context, rois: Array, *others: Array) -> list[Array]:
    p = layer.fields.scale_route_param
    x1, y1, x2, y2 = rois.reshape(len(rois), -1)[:, 1:5].T
    size = np.sqrt(np.where((x2 < x1) | (y2 < y1), 0, (x2 - x1 + 1) * (y2 - y1 + 1)))
    rows = np.flatnonzero((size >= p.low_scale) & (size < p.get("high_scale", np.inf)))
    if not rows.size:
        middle = np.log([*p.all("low_scale"), *p.all("high_scale")] or 256).mean()
        rows = abs(np.log(size) - middle).argmin(keepdims=True)
    return [as_4d(x)[rows] for x in (rois, *others)]

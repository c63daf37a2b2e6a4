"""Pooling over regions of interest."""

import math

from caffe2torch.errors import dimensions
from caffe2torch.graph import Module, Shape, Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.geometry import per_axis
from caffe2torch.layers.numbers import positive, shortest
from caffe2torch.layers.registry import converts


@converts("ROIPooling")
def roi_pooling(layer: LayerContext, x: Value, rois: Value) -> Value:
    """The maximum over each bin of each region."""
    pool = _region_pool(layer, "ROIPooling", x)
    return _pooled(layer, pool, x, rois, (x.shape[1], *pool.arguments["size"]))


@converts("ROIAlign")
def roi_align(layer: LayerContext, x: Value, rois: Value) -> Value:
    """Cascade R-CNN's bilinear samples at the corners of each bin."""
    if not layer.fields.has("roi_pooling_param"):
        raise layer.error(
            "has no roi_pooling_param, so it is not Cascade R-CNN's. Other forks "
            "sample in different ways under this name, and the files do not tell "
            "which. To convert the part before, name its last blob with --output."
        )
    pool = _region_pool(layer, "ROIAlign", x)
    height, width = pool.arguments["size"]
    return _pooled(layer, pool, x, rois, (x.shape[1], height + 1, width + 1))


@converts("PSROIPooling")
def psroi_pooling(layer: LayerContext, x: Value, rois: Value) -> Value:
    """R-FCN's mean over each bin, from that bin's own channels."""
    p = layer.fields.psroi_pooling_param
    layer.expect_rank(x, 4)
    channels, bins = positive(layer, p, "output_dim"), positive(layer, p, "group_size")
    if x.shape[1] != channels * bins**2:
        raise layer.error(
            f"needs {channels * bins**2} channels (output_dim times group_size "
            f"squared), but {x.name!r} has {x.shape[1]}."
        )
    pool = module("PSROIPooling", bins, positive(layer, p, "spatial_scale"))
    return _pooled(layer, pool, x, rois, (channels, bins, bins))


def _region_pool(layer: LayerContext, name: str, x: Value) -> Module:
    p = layer.fields.roi_pooling_param
    layer.expect_rank(x, 4)
    size = per_axis(layer, p, "pooled_size", 2, None)
    scale = positive(layer, p, "spatial_scale")
    return module(name, size, scale, shortest(p.pad_ratio))


def _pooled(
    layer: LayerContext, pool: Module, x: Value, rois: Value, each: Shape
) -> Value:
    if math.prod(rois.shape[1:]) != 5:
        raise layer.error(
            "needs 5 numbers for each region (image, xmin, ymin, xmax, ymax), but "
            f"{rois.name!r} is {dimensions(rois.shape)}."
        )
    return layer.module(pool, x, rois, shape=(rois.shape[0], *each), fixes_size=True)

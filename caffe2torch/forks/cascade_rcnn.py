"""Cascade R-CNN."""

from caffe2torch.forks.faster_rcnn import pooled_regions, region_pool
from caffe2torch.plugin import LayerContext, Traits, Value, converts


@converts("ROIAlign", traits=Traits(discrete=True, bottoms={1: "rois"}))
def roi_align(layer: LayerContext, x: Value, rois: Value) -> Value:
    """Cascade R-CNN's bilinear samples at the corners of each bin."""
    if not layer.fields.has("roi_pooling_param"):
        raise layer.error(
            "has no roi_pooling_param, so it is not Cascade R-CNN's. Other forks "
            "sample in different ways under this name, and the files do not tell "
            "which. To convert the part before, name its last blob with --output."
        )
    pool = region_pool(layer, "ROIAlign", x)
    height, width = pool.arguments["size"]
    return pooled_regions(layer, pool, x, rois, (x.shape[1], height + 1, width + 1))

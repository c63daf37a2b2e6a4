"""R-FCN."""

from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.dialects.clues import bottoms, kind, sets
from caffe2torch.dialects.topics import STOCK
from caffe2torch.forks.faster_rcnn import pooled_regions
from caffe2torch.plugin import LayerContext, Traits, Value, converts, module, topic

topic(
    "SmoothL1Loss",
    "rfcn",
    proofs=[
        (sets("smooth_l1_loss_param"), STOCK),
        (bottoms(4), STOCK),
        (sets("loss_param"), "rfcn"),
    ],
    hints=[(kind("PSROIPooling", "BoxAnnotatorOHEM"), "rfcn")],
    origin="faster-rcnn",
)


@converts("PSROIPooling", traits=Traits(discrete=True, bottoms={1: "rois"}))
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
    return pooled_regions(layer, pool, x, rois, (channels, bins, bins))

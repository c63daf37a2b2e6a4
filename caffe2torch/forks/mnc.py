"""MNC, the cascade for instance segmentation, with its default configuration."""

import math

from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.compiler.layers.python_settings import feat_stride, python_settings
from caffe2torch.forks.faster_rcnn import PROPOSER, pooled_regions, proposal_tops
from caffe2torch.forks.pspnet import spatial_product
from caffe2torch.plugin import (
    ALIGNED,
    MOVES,
    PLAIN,
    LayerContext,
    Traits,
    Value,
    converts,
    dimensions,
    layer_type,
    method,
    module,
)

_ANCHORS = ((23, 12), (16, 16), (11, 22)), (8, 16, 32)
_MASK_SIDE = 21

layer_type(
    "pylayer.anchor_target_layer.AnchorTargetLayer",
    "pylayer.proposal_target_layer.ProposalTargetLayer",
    refusal="it samples training targets at random. Convert the test prototxt",
)
_TRAINING_SETTINGS = ("gradient_scale", "use_clip", "clip_base")


@converts("MaskPooling", traits=ALIGNED)
def mask_pooling(layer: LayerContext, x: Value, masks: Value) -> Value:
    """Every channel of a region times its mask."""
    return spatial_product(layer, x, masks)


@converts("MaskResize", traits=PLAIN)
def mask_resize(layer: LayerContext, x: Value) -> Value:
    """Bilinear resizing in which only the first corner is aligned."""
    p = layer.fields.mask_resize_param
    layer.expect_rank(x, 4)
    size = positive(layer, p, "output_height"), positive(layer, p, "output_width")
    shape = (*x.shape[:2], *size)
    return layer.module(module("MaskResize", size), x, shape=shape, fixes_size=True)


@converts("ROIWarping", traits=Traits(discrete=True, bottoms={1: "rois"}))
def roi_warping(layer: LayerContext, x: Value, rois: Value) -> Value:
    """One bilinear sample for each bin of each region."""
    p = layer.fields.roi_warping_param
    layer.expect_rank(x, 4)
    size = positive(layer, p, "pooled_h"), positive(layer, p, "pooled_w")
    warp = module("ROIWarping", size, positive(layer, p, "spatial_scale"))
    return pooled_regions(layer, warp, x, rois, (x.shape[1], *size))


@converts("pylayer.proposal_layer.ProposalLayer", traits=PROPOSER)
def proposal(
    layer: LayerContext, scores: Value, deltas: Value, im_info: Value
) -> list[Value]:
    """Faster R-CNN's proposals, in the test phase."""
    _test_phase_only(layer)
    settings = python_settings(layer, "feat_stride", harmless=_TRAINING_SETTINGS)
    propose = module("Proposal", *_ANCHORS, feat_stride(layer, settings))
    return proposal_tops(layer, propose, scores, deltas, im_info, info_size=3)[:1]


@converts("pylayer.mask_layer.MaskLayer", traits=MOVES)
def mask_layer(layer: LayerContext, x: Value, *targets: Value) -> Value:
    """Lays each region's mask out as a square, in the test phase."""
    _test_phase_only(layer)
    each = (1, _MASK_SIDE, _MASK_SIDE)
    if math.prod(x.shape[1:]) != math.prod(each):
        raise layer.error(
            f"makes masks of {dimensions(each)}, MNC's default, but {x.name!r} is "
            f"{dimensions(x.shape)}. For another size, use a Reshape layer."
        )
    masks = method(x, "reshape", -1, *each)
    return layer.expression(masks, (x.shape[0], *each), "reshape")


@converts(
    "pylayer.stage_bridge_layer.StageBridgeLayer",
    traits=Traits(
        discrete=True,
        bottoms={0: "rois", 1: "offsets", 2: "fractions", 3: "im_info"},
        tops={0: "rois"},
    ),
)
def stage_bridge(
    layer: LayerContext,
    rois: Value,
    deltas: Value,
    scores: Value,
    im_info: Value,
    *targets: Value,
) -> Value:
    """Moves each region by the offsets of its best class, in the test phase."""
    _test_phase_only(layer)
    layer.expect_rank(scores, 2)
    count, classes = scores.shape
    for x, shape in ((rois, (count, 5)), (deltas, (count, 4 * classes))):
        if x.shape != shape:
            raise layer.mismatch(x, scores)
    if math.prod(im_info.shape) < 2:
        raise layer.error(f"needs the image's height and width in {im_info.name!r}.")
    return layer.module(module("StageBridge"), rois, deltas, scores, im_info)


def _test_phase_only(layer: LayerContext) -> None:
    """Most of what a `param_str` sets is read only in training."""
    if layer.source.phase == "train":
        raise layer.error(
            "has a train phase that makes targets, which is not supported. Convert the "
            "test prototxt."
        )
    layer.fields.python_param.ignore("param_str")

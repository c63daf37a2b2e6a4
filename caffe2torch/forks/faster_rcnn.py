"""Fast and Faster R-CNN. The number of proposals is nominal: the most that are kept."""

import math
from typing import Any

from caffe2torch.compiler.ir.expressions import Index
from caffe2torch.compiler.layers.geometry import per_axis
from caffe2torch.compiler.layers.losses import check_counts, loss_top, normalization
from caffe2torch.compiler.layers.numbers import positive, shortest
from caffe2torch.compiler.layers.python_settings import feat_stride, python_settings
from caffe2torch.plugin import (
    LOSS,
    LayerContext,
    Module,
    Shape,
    Traits,
    Value,
    converts,
    dimensions,
    layer_type,
    module,
)

layer_type(
    "rpn.anchor_target_layer.AnchorTargetLayer",
    "rpn.proposal_target_layer.ProposalTargetLayer",
    refusal="it samples training targets at random. Convert the test prototxt",
)

PROPOSER = Traits(
    discrete=True,
    bottoms={0: "fractions", 1: "offsets", 2: "im_info"},
    tops={0: "rois"},
)
# py-faster-rcnn's file, as it is named from each folder above it.
MODULES = ("rpn.proposal_layer", "lib.rpn.proposal_layer", "proposal_layer")
# Its default configuration: how many boxes are kept before and after suppression.
LIMITS = {"test": (6000, 300), "train": (12000, 2000)}


@converts(*(f"{name}.ProposalLayer" for name in MODULES), traits=PROPOSER)
def python_proposal(
    layer: LayerContext, scores: Value, deltas: Value, im_info: Value
) -> list[Value]:
    """Faster R-CNN's proposals, with py-faster-rcnn's default configuration."""
    top_k, keep_top_k = LIMITS[layer.source.phase]
    bottoms = (scores, deltas, im_info)
    return python_proposals(layer, *bottoms, top_k=top_k, keep_top_k=keep_top_k)


def python_proposals(
    layer: LayerContext,
    scores: Value,
    deltas: Value,
    im_info: Value,
    **configuration: Any,
) -> list[Value]:
    """With the anchors of `param_str`. `configuration` goes to `Proposal`."""
    settings = python_settings(layer, "feat_stride", "scales", "ratios")
    shapes = []
    for ratio in settings.get("ratios", (0.5, 1, 2)):
        width = round(math.sqrt(256 / ratio))
        shapes.append((width, round(width * ratio)))
    propose = module(
        "Proposal",
        tuple(shapes),
        settings.get("scales", (8, 16, 32)),
        feat_stride(layer, settings),
        **configuration,
    )
    tops = proposal_tops(layer, propose, scores, deltas, im_info, info_size=3)
    if len(tops) == 2:
        column = Index(tops[1], (slice(None), None))
        tops[1] = layer.expression(column, (*tops[1].shape, 1), "reshape", "scores")
    return tops


def proposal_tops(
    layer: LayerContext,
    propose: Module,
    scores: Value,
    deltas: Value,
    im_info: Value,
    info_size: int,
) -> list[Value]:
    anchors = len(propose.arguments["shapes"]) * len(propose.arguments["scales"])
    layer.expect_rank(scores, 4)
    for x, channels in ((scores, 2 * anchors), (deltas, 4 * anchors)):
        if x.shape != (shape := (1, channels, *scores.shape[2:])):
            raise layer.error(
                f"takes one image and has {anchors} anchors, so {x.name!r} must be "
                f"{dimensions(shape)}, not {dimensions(x.shape)}. Check the batch "
                "size, the scales and the ratios."
            )
    if math.prod(im_info.shape) < info_size:
        raise layer.error(
            f"reads {info_size} numbers (the image's height, width and scale) from "
            f"{im_info.name!r}, which is {dimensions(im_info.shape)}. Make it larger."
        )
    count = propose.arguments["keep_top_k"]
    inputs = (scores, deltas, im_info)
    tops = layer.node(inputs, [(count, 5), (count,)], module=propose)
    return list(tops[: len(layer.source.tops)])


@converts("ROIPooling", traits=Traits(discrete=True, bottoms={1: "rois"}))
def roi_pooling(layer: LayerContext, x: Value, rois: Value) -> Value:
    """The maximum over each bin of each region."""
    pool = region_pool(layer, "ROIPooling", x)
    return pooled_regions(layer, pool, x, rois, (x.shape[1], *pool.arguments["size"]))


def region_pool(layer: LayerContext, name: str, x: Value) -> Module:
    p = layer.fields.roi_pooling_param
    layer.expect_rank(x, 4)
    size = per_axis(layer, p, "pooled_size", 2, None)
    scale = positive(layer, p, "spatial_scale")
    return module(name, size, scale, shortest(p.pad_ratio))


def pooled_regions(
    layer: LayerContext, pool: Module, x: Value, rois: Value, each: Shape
) -> Value:
    if math.prod(rois.shape[1:]) != 5:
        raise layer.error(
            "needs 5 numbers for each region (image, xmin, ymin, xmax, ymax), but "
            f"{rois.name!r} is {dimensions(rois.shape)}."
        )
    return layer.module(pool, x, rois, shape=(rois.shape[0], *each), fixes_size=True)


@converts("SmoothL1Loss", traits=LOSS)
def smooth_l1_loss(
    layer: LayerContext,
    a: Value,
    b: Value,
    inside: Value | None = None,
    outside: Value | None = None,
) -> Value:
    """The box loss of SSD, Fast and Faster R-CNN and R-FCN, with its weights."""
    bottoms = list(filter(None, (a, b, inside, outside)))
    check_counts(layer, *bottoms)
    sigma = smooth_l1_sigma(layer)
    is_rfcn = layer.dialect.meaning("SmoothL1Loss", layer.source) == "rfcn"
    layer.fields.loss_param.ignore("ignore_label")
    mode = normalization(layer, "VALID")
    per_position = is_rfcn and mode != "batch_size" and len(a.shape) > 2
    divisor = "positions" if per_position else "batch_size"
    loss = module("SmoothL1Loss", sigma, 1 if mode == "none" else divisor)
    return loss_top(layer, loss, *bottoms)


def smooth_l1_sigma(layer: LayerContext) -> float:
    sigma: float = layer.fields.smooth_l1_loss_param.sigma
    if not 1e-18 < abs(sigma) < 1e18:
        raise layer.error(f"cannot square a sigma of {sigma}. Use 1 or 3, say.")
    return sigma

"""SSD, and RefineDet after it."""

import math
from dataclasses import replace
from typing import Any

from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.layers.numbers import positive, shortest
from caffe2torch.plugin import (
    ALIGNED,
    LOSS,
    LayerContext,
    Message,
    Module,
    Traits,
    Value,
    converts,
    dimensions,
    layer_type,
    method,
    module,
)

_TRAINING = "it belongs to SSD's training and scoring. Convert the deploy prototxt"
layer_type("AnnotatedData", traits=Traits(data="records"))
layer_type("MultiBoxLoss", traits=LOSS, refusal=_TRAINING)
layer_type("DetectionEvaluate", traits=Traits(metric=True), refusal=_TRAINING)

PRIORS = Traits(bottoms={0: "size", 1: "size"}, tops={0: "priors"})
_DETECTOR = Traits(
    discrete=True,
    bottoms=dict(enumerate(("offsets", "fractions", "priors", "fractions", "offsets"))),
    tops={0: "boxes"},
)


@converts("Normalize", traits=ALIGNED)
def normalize(layer: LayerContext, x: Value) -> Value:
    """SSD's and ParseNet's L2 norm, times a learned scale."""
    p = layer.fields.norm_param
    layer.expect_rank(x, 2, 3, 4)
    fork = layer.dialect.meaning("norm_param")
    whole, eps = (False, 1e-6) if fork in ("picanet", "dsclrcn") else (True, 1e-10)
    channels = 1 if p.get("channel_shared", whole) else x.shape[1]
    scale = layer.weight([channels], p.get("scale_filler"), fill=1)
    # Unless told, the scale learns in SSD and PiCANet, but not in ParseNet and DGRL.
    if p.get("fix_scale", fork == "parsenet"):
        scale = replace(scale, lr_mult=0.0)
    norm = module("L2Norm", channels, p.get("across_spatial", whole), p.get("eps", eps))
    return layer.module(norm, x, weights={"weight": scale})


def _permute_traits(fields: Message) -> Traits:
    order = fields.permute_param.order
    return Traits(view=order == list(range(len(order))), keeps="values")


@converts("Permute", traits=_permute_traits)
def permute(layer: LayerContext, x: Value) -> Value:
    """`Tensor.permute`."""
    given, axes = layer.fields.permute_param.order, list(range(len(x.shape)))
    order = given + [axis for axis in axes if axis not in given]
    if sorted(order) != axes:
        raise layer.error(
            f"needs an order of distinct axes below {len(axes)}, as {x.name!r} is "
            f"{dimensions(x.shape)}."
        )
    if order == axes:
        return x
    refuse_in_place(layer)
    shape = [x.shape[axis] for axis in order]
    return layer.expression(method(x, "permute", *order), shape, "reshape")


@converts("PriorBox", traits=PRIORS)
def prior_box(layer: LayerContext, x: Value, image: Value) -> Value:
    """SSD's default boxes, for whatever size the map and the image have."""
    sizes = prior_sizes(layer)
    return prior_grid(
        layer, module("PriorBox", **sizes), prior_count(**sizes), x, image
    )


def prior_sizes(layer: LayerContext) -> dict[str, Any]:
    p = layer.fields.prior_box_param
    small, large = positive(layer, p, "min_size"), positive(layer, p, "max_size")
    if not small:
        raise layer.error("needs a min_size.")
    pairs = zip(small, large, strict=False)
    if len(large) not in (0, len(small)) or any(a >= b for a, b in pairs):
        raise layer.error("needs one larger max_size for each min_size, or none.")
    ratios, seen = [], [1.0]
    for ratio in positive(layer, p, "aspect_ratio"):
        if all(abs(ratio - other) >= 1e-6 for other in seen):
            ratios.append(ratio)
            seen += [ratio, 1 / ratio] if p.flip else [ratio]
    return {
        "min_sizes": tuple(map(int, small)),
        "max_sizes": tuple(map(int, large)),
        "ratios": tuple(ratios),
        "flip": p.flip or not ratios,
        "reduce_boxes": p.reduce_boxes,
    }


def prior_count(**sizes: Any) -> int:
    shapes = 1 + len(sizes["ratios"]) * (2 if sizes["flip"] else 1)
    return len(sizes["min_sizes"]) * shapes + len(sizes["max_sizes"])


def prior_grid(
    layer: LayerContext, priors: Module, count: int, x: Value, image: Value, **own: Any
) -> Value:
    """`own` are the arguments that a fork sets in its own way."""
    p = layer.fields.prior_box_param
    layer.expect_rank(x, 4)
    layer.expect_rank(image, 4)
    variance = positive(layer, p, "variance") or (0.1,)
    if len(variance) not in (1, 4):
        raise layer.error(f"gives variance {len(variance)} times. Give it 1 or 4.")
    priors = priors.given(
        variance=variance,
        step=_pair(layer, "step", "step_h", "step_w"),
        offset=shortest(p.offset),
        clip=p.clip,
        image_size=_pair(layer, "img_size", "img_h", "img_w"),
    ).given(**own)
    shape = (1, 2, 4 * count * math.prod(x.shape[2:]))
    return layer.module(priors, x, image, shape=shape)


def _pair(layer: LayerContext, both: str, *each: str) -> tuple[float, ...] | None:
    p = layer.fields.prior_box_param
    if not any(map(p.has, each)):
        return (positive(layer, p, both),) * 2 if p.has(both) else None
    if p.has(both):
        raise layer.error(f"takes either {both}, or {' and '.join(each)}.")
    return tuple(positive(layer, p, name) for name in each)


@converts("DetectionOutput", traits=_DETECTOR)
def detection_output(layer: LayerContext, *bottoms: Value) -> Value:
    """SSD's box decoding and suppression, with RefineDet's extra bottoms."""
    p = layer.fields.detection_output_param
    p.ignore("save_output_param", "save_file", "visualize", "visualize_threshold")
    if not 3 <= len(bottoms) <= 5:
        raise layer.error(
            f"has {len(bottoms)} bottoms, but SSD's takes locations, scores and "
            "priors, and RefineDet's up to two more. YOLOv2's layer of this name is "
            "not supported: name the blob before it with --output."
        )
    classes, nms = positive(layer, p, "num_classes"), p.nms_param
    if not (nms.nms_threshold >= 0 and 0 < nms.eta <= 1):
        raise layer.error("needs an nms_threshold of 0 or more, and an eta in (0, 1].")
    loc, conf, priors, *refining = bottoms
    widths = (4 if p.share_location else 4 * classes, classes, 2, 4)
    for x, width in zip((loc, conf, *refining), widths, strict=False):
        _check_priors(layer, priors, x, width)
        if x.shape[0] != loc.shape[0]:
            raise layer.mismatch(loc, x)
    background, top_k = p.background_label_id, nms.get("top_k", -1)
    detect = module(
        "DetectionOutput",
        classes,
        confidence_threshold=shortest(p.get("confidence_threshold")),
        top_k=top_k if top_k >= 0 else None,
        nms_threshold=shortest(nms.nms_threshold),
        eta=shortest(nms.eta),
        keep_top_k=p.keep_top_k if p.keep_top_k >= 0 else None,
        background=background if 0 <= background < classes else None,
        code=p.code_type.lower(),
        share_location=p.share_location,
        use_variance=not p.variance_encoded_in_target,
        objectness_threshold=shortest(p.objectness_score),
    )
    shape = (1, 1, max(p.keep_top_k, 1), 7)
    return layer.module(detect, *bottoms, shape=shape, role="boxes")


def _check_priors(layer: LayerContext, priors: Value, x: Value, width: int) -> None:
    """`x` must hold `width` numbers for each prior."""
    layer.expect_rank(priors, 3, 4)
    count = priors.shape[2] // 4
    if priors.shape[1:] not in ((2, 4 * count), (2, 4 * count, 1)):
        raise layer.error(
            f"needs priors of 1x2x4P, but {priors.name!r} is "
            f"{dimensions(priors.shape)}. Join PriorBox layers along axis 2."
        )
    layer.expect_rank(x, 2, 3, 4)
    if math.prod(x.shape[2:]) != 1:
        raise layer.error(
            f"needs one row for each image, but {x.name!r} is {dimensions(x.shape)}. "
            "Flatten it first."
        )
    if x.shape[1] != count * width:
        raise layer.error(
            f"has {count} priors in {priors.name!r}, but {x.name!r} has values for "
            f"{x.shape[1] / width:.10g}, at {width} each. Check num_classes and the "
            "PriorBox layers."
        )

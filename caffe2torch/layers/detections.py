"""The layers that end a detector. Their number of rows is nominal: data decides it."""

import math

from caffe2torch.errors import dimensions
from caffe2torch.graph import Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.numbers import positive, shortest
from caffe2torch.layers.registry import converts


@converts("DetectionOutput")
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


@converts("Yolov3DetectionOutput")
def yolov3_detection_output(layer: LayerContext, first: Value, *rest: Value) -> Value:
    """YOLOv3's box decoding, and one suppression over all classes."""
    p, maps = layer.fields.yolov3_detection_output_param, (first, *rest)
    if p.gaussian_box:
        raise layer.error(
            "sets gaussian_box, which is not supported. To get the raw maps, name its "
            "bottoms with --output."
        )
    if not p.has("num_classes"):
        raise layer.error("needs num_classes.")
    classes, count = positive(layer, p, "num_classes"), positive(layer, p, "num_box")
    strides, mask = positive(layer, p, "anchors_scale"), p.mask
    if p.mask_group_num != len(maps) or len(strides) < len(maps):
        raise layer.error(
            f"has {len(maps)} bottoms, so it needs that mask_group_num and an "
            "anchors_scale for each."
        )
    biases = shortest(p.biases)
    sizes = list(zip(biases[::2], biases[1::2], strict=False))
    anchors = []
    for index, x in enumerate(maps):
        layer.expect_rank(x, 4)
        if x.shape[1] != count * (5 + classes):
            raise layer.error(
                f"needs {count * (5 + classes)} channels for {count} boxes of "
                f"{classes} classes, but {x.name!r} has {x.shape[1]}. Check num_box "
                "and num_classes."
            )
        chosen = mask[index * (len(mask) // len(maps)) :][:count]
        if len(chosen) < count or max(chosen) >= len(sizes):
            raise layer.error(
                f"needs {count} mask entries for {x.name!r}, each the index of one of "
                f"its {len(sizes)} pairs of biases."
            )
        anchors.append(tuple(sizes[at] for at in chosen))
    detect = module(
        "Yolov3DetectionOutput",
        classes,
        tuple(anchors),
        strides[: len(maps)],
        shortest(p.confidence_threshold),
        shortest(p.nms_threshold),
    )
    return layer.module(detect, *maps, shape=(1, 1, 1, 7), role="boxes")

"""TextBoxes and TextBoxes++, which put a copy of each prior half a cell lower."""

from caffe2torch.compiler.layers.numbers import positive, shortest
from caffe2torch.dialects.clues import sets
from caffe2torch.forks.ssd import (
    detection_output,
    prior_box,
    prior_count,
    prior_grid,
    prior_sizes,
)
from caffe2torch.plugin import LayerContext, Value, converts, module, topic

_STATED = sets("denser_prior_boxes", "offset_h", "offset_w", within="prior_box_param")

topic("PriorBox", "textboxes", "textboxes-plus", proofs=[(_STATED, "textboxes-plus")])
topic(
    "DetectionOutput",
    "textboxes",
    "textboxes-plus",
    proofs=[(sets("use_polygon", within="detection_output_param"), "textboxes-plus")],
    origin="ssd",
)


@converts("PriorBox", meaning="textboxes")
def doubled_prior_box(layer: LayerContext, x: Value, image: Value) -> Value:
    """Each prior twice. Like early SSD, it clips by default and keeps fractions."""
    p = layer.fields.prior_box_param
    later = ("offset", "step", "step_h", "step_w", "img_size", "img_h", "img_w")
    if any(map(p.has, later)) or len(p.min_size) > 1:
        raise layer.error(
            "has a step, an offset, an image size or a second min_size, which "
            "TextBoxes lacks. For TextBoxes++, set denser_prior_boxes instead."
        )
    return _shifted(layer, x, image, ((0.5, 0.5), (1.0, 0.5)), early=True)


@converts("PriorBox", meaning="textboxes-plus")
def shifted_prior_box(layer: LayerContext, x: Value, image: Value) -> Value:
    """The fields that ask for copies: TextBoxes++'s, and OpenCV's for TextBoxes."""
    p = layer.fields.prior_box_param
    down, across, offset = (
        shortest(p.offset_h),
        shortest(p.offset_w),
        shortest(p.offset),
    )
    if down or across:
        if len(down) != len(across) or len(down) > 2 or p.has("offset"):
            raise layer.error(
                "needs offset_h and offset_w once or twice each, in place of offset."
            )
        offsets = tuple(zip(down, across, strict=True))
        return _shifted(layer, x, image, offsets, early=True)
    if not p.denser_prior_boxes:
        return prior_box(layer, x, image)
    return _shifted(layer, x, image, ((offset, offset), (1.0, offset)), early=False)


def _shifted(
    layer: LayerContext,
    x: Value,
    image: Value,
    offsets: tuple[tuple[float, float], ...],
    early: bool,
) -> Value:
    p, sizes = layer.fields.prior_box_param, prior_sizes(layer)
    if early:
        sizes["min_sizes"] = positive(layer, p, "min_size")
        sizes["max_sizes"] = positive(layer, p, "max_size")
    count, priors = len(offsets) * prior_count(**sizes), module("PriorBox", **sizes)
    own = {"offset": offsets, "clip": p.get("clip", early)}
    return prior_grid(layer, priors, count, x, image, **own)


@converts("DetectionOutput", meaning="textboxes")
def clipped_detections(layer: LayerContext, *bottoms: Value) -> Value:
    """SSD's, with the boxes then clipped to the image."""
    rows = detection_output(layer, *bottoms)
    return layer.module(module("ClipDetections"), rows, role="boxes", part="clip")


@converts("DetectionOutput", meaning="textboxes-plus")
def polygon_detections(layer: LayerContext, *bottoms: Value) -> Value:
    """Refused: it decodes quadrilaterals or rotated boxes."""
    raise layer.error(
        "decodes TextBoxes++'s quadrilaterals or rotated boxes, which is not "
        "supported. To get the raw offsets, name its bottoms with --output."
    )

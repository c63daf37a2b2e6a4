"""MS-CNN. The number of proposals is nominal, as Faster R-CNN's is."""

import math
from typing import Any

from caffe2torch.compiler.layers.bottoms import refuse_in_place
from caffe2torch.compiler.layers.numbers import positive, shortest
from caffe2torch.plugin import (
    LayerContext,
    Message,
    Module,
    Traits,
    Value,
    converts,
    dimensions,
    module,
)

_OVERLAPS = {"IOU": "union", "IOMU": "smaller", "IOFU": "better"}
_NOMINAL = 300  # where no field limits the number of boxes


@converts("BoxOutput", traits=Traits(discrete=True, tops={0: "rois"}))
def box_output(layer: LayerContext, first: Value, *others: Value) -> list[Value]:
    """MS-CNN's proposals, from maps of class scores and offsets."""
    p, maps = layer.fields.box_output_param, (first, *others)
    lists = [positive(layer, p, x) for x in ("field_w", "field_h", "downsample_rate")]
    if any(len(values) != len(maps) for values in lists):
        raise layer.error(
            "needs a field_h, field_w and downsample_rate for each bottom."
        )
    for x in maps:
        layer.expect_rank(x, 4)
        if x.shape[:2] != first.shape[:2]:
            raise layer.mismatch(first, x)
    if first.shape[1] < 6:
        raise layer.error("needs two or more class scores, and then four offsets.")
    levels = tuple((rate, ((w, h),)) for w, h, rate in zip(*lists, strict=True))
    return proposals(layer, p, module("BoxOutput", levels), maps, first.shape[0])


def proposals(
    layer: LayerContext,
    p: Message,
    propose: Module,
    maps: tuple[Value, ...],
    images: int,
) -> list[Value]:
    if p.nms_type not in _OVERLAPS:
        raise layer.error(f"needs an nms_type of {' or '.join(_OVERLAPS)}.")
    propose = propose.given(
        score_threshold=shortest(p.fg_thr),
        max_shift=1 / positive(layer, p, "field_xyr"),
        max_growth=positive(layer, p, "field_whr"),
        min_size=shortest(p.min_size),
        top_k=p.max_nms_num or None,
        nms_threshold=shortest(p.iou_thr),
        overlap=_OVERLAPS[p.nms_type],
        keep_top_k=p.max_post_nms_num or None,
        **_statistics(layer),
    )
    count = images * (p.max_post_nms_num or p.max_nms_num or _NOMINAL)
    tops = layer.node(maps, [(count, 5, 1, 1), (count, 6, 1, 1)], module=propose)
    return list(tops[: len(layer.source.tops)])


def _statistics(layer: LayerContext) -> dict[str, Any]:
    p = layer.fields.bbox_reg_param
    mean, std = shortest(p.bbox_mean), shortest(p.bbox_std)
    if not (mean and std):  # the forks take both or neither
        return {}
    if len(mean) != 4 or len(std) != 4:
        raise layer.error("needs bbox_mean and bbox_std four times each.")
    return {"mean": mean, "std": std}


@converts(
    "DecodeBBox", traits=Traits(bottoms={0: "offsets", 1: "rois"}, tops={0: "rois"})
)
def decode_bbox(
    layer: LayerContext, deltas: Value, rois: Value, truth: Value | None = None
) -> Value:
    """Moves each region by its offsets, for a cascade's next stage."""
    refuse_in_place(layer)
    if layer.source.phase == "train":
        raise layer.error(
            "drops regions in training, which is not supported. Convert the deploy "
            "prototxt."
        )
    for x, width in ((deltas, 8), (rois, 5)):
        if (x.shape[:1], math.prod(x.shape[1:])) != (rois.shape[:1], width):
            raise layer.error(
                f"needs {width} numbers for each region, but {x.name!r} is "
                f"{dimensions(x.shape)}."
            )
    decode = module("DecodeBBox", **_statistics(layer))
    return layer.module(decode, deltas, rois, shape=(rois.shape[0], 5, 1, 1))

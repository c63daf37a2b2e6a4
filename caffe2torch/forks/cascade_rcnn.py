"""Cascade R-CNN."""

import math

from caffe2torch.compiler.layers.bottoms import four_axes, refuse_in_place
from caffe2torch.compiler.layers.numbers import positive
from caffe2torch.forks.faster_rcnn import pooled_regions, region_pool
from caffe2torch.forks.mscnn import proposals
from caffe2torch.plugin import (
    LayerContext,
    Message,
    Traits,
    Value,
    converts,
    dimensions,
    module,
)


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


def _group_traits(fields: Message) -> Traits:
    pairs = range(len(fields.bottom))
    return Traits(
        discrete=True,
        bottoms={at: "offsets" if at % 2 else "fractions" for at in pairs},
        tops={0: "rois"},
    )


@converts("BoxGroupOutput", traits=_group_traits)
def box_group_output(layer: LayerContext, *maps: Value) -> list[Value]:
    """Cascade R-CNN's proposals, from probabilities and offsets at each level."""
    p, levels = layer.fields.box_group_output_param, []
    if not maps or len(maps) != 2 * len(p.box_group_param):
        raise layer.error("needs two bottoms for each box_group_param.")
    for group in p.box_group_param:
        widths, heights = (positive(layer, group, x) for x in ("field_w", "field_h"))
        if not widths or len(widths) != len(heights):
            raise layer.error("needs a field_h and a field_w for each anchor.")
        anchors = tuple(zip(widths, heights, strict=True))
        levels.append((positive(layer, group, "stride"), anchors))
    for x in maps:
        layer.expect_rank(x, 4)
    images = maps[0].shape[0] // len(levels[0][1])
    for scores, deltas, (_, anchors) in zip(maps[::2], maps[1::2], levels, strict=True):
        rows = images * len(anchors)
        if scores.shape[0] != rows or deltas.shape != (rows, 4, *scores.shape[2:]):
            raise layer.error(
                f"needs a map of scores and one of 4 offsets for each image and each "
                f"of {len(anchors)} anchors, but {scores.name!r} is "
                f"{dimensions(scores.shape)} and {deltas.name!r} is "
                f"{dimensions(deltas.shape)}."
            )
    return proposals(layer, p, module("BoxGroupOutput", tuple(levels)), maps, images)


@converts(
    "ScaleRoute", traits=Traits(discrete=True, bottoms={0: "rois"}, tops={0: "rois"})
)
def scale_route(layer: LayerContext, rois: Value, *others: Value) -> tuple[Value, ...]:
    """Keeps the regions within a range of sizes, for one level of a pyramid."""
    p = layer.fields.scale_route_param
    refuse_in_place(layer)
    low, high = (
        positive(layer, p, name) if p.has(name) else None
        for name in ("low_scale", "high_scale")
    )
    if low and high and low > high:
        raise layer.error("has a low_scale above its high_scale.")
    bottoms = [four_axes(layer, x) for x in (rois, *others)]
    if bottoms[0].shape[1] < 5 or math.prod(bottoms[0].shape[2:]) != 1:
        raise layer.error(
            f"needs a row of 5 numbers for each region, but {rois.name!r} is "
            f"{dimensions(rois.shape)}."
        )
    for x in others:
        if x.shape[0] != rois.shape[0]:
            raise layer.mismatch(rois, x)
    # The count is nominal: the levels share the regions evenly.
    readers = layer.dialect.net.flow.readers[layer.source.bottoms[0]]
    count = math.ceil(rois.shape[0] / sum(x.kind == layer.source.kind for x in readers))
    shapes = [(count, *x.shape[1:]) for x in bottoms]
    return layer.node(bottoms, shapes, module=module("ScaleRoute", low, high))

"""The default boxes of single-shot detectors."""

import math
from typing import Any

from caffe2torch.graph import Module, Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.numbers import positive, shortest
from caffe2torch.layers.registry import converts

TILES = {32: 16, 64: 4}  # how many squares FaceBoxes makes of a min size


@converts("PriorBox")
def prior_box(layer: LayerContext, x: Value, image: Value) -> Value:
    """SSD's default boxes, for whatever size the map and the image have."""
    sizes = _sizes(layer)
    return _grid(layer, module("PriorBox", **sizes), _count(**sizes), x, image)


@converts("PriorBox", meaning="faceboxes")
def dense_prior_box(layer: LayerContext, x: Value, image: Value) -> Value:
    """Squares are one pixel smaller, and sizes 32 and 64 are tiled."""
    sizes = _sizes(layer)
    if sizes["reduce_boxes"]:  # FaceBoxes has no such field, so the layer is not its
        return prior_box(layer, x, image)
    min_sizes, plain = sizes["min_sizes"], _count(**sizes)
    count = plain + sum(TILES.get(size, 1) - 1 for size in min_sizes)
    room = 21 + len(sizes["max_sizes"]) if len(min_sizes) == 3 else plain
    if count != room:
        raise layer.error(
            f"makes {count} priors a cell where FaceBoxes leaves room for {room}, so "
            "it has no meaning there. Sizes 32 and 64 need each other and one more "
            "min_size, and no other list of three fits."
        )
    return _grid(layer, module("DensePriorBox", **sizes), count, x, image)


@converts("PriorBoxClustered")
def prior_box_clustered(layer: LayerContext, x: Value, image: Value) -> Value:
    """Default boxes of listed widths and heights."""
    p = layer.fields.prior_box_param
    widths, heights = positive(layer, p, "width"), positive(layer, p, "height")
    if not widths or len(widths) != len(heights):
        raise layer.error("needs at least one width, and one height for each.")
    priors = module("PriorBoxClustered", widths, heights)
    return _grid(layer, priors, len(widths), x, image)


def _sizes(layer: LayerContext) -> dict[str, Any]:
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


def _count(**sizes: Any) -> int:
    shapes = 1 + len(sizes["ratios"]) * (2 if sizes["flip"] else 1)
    return len(sizes["min_sizes"]) * shapes + len(sizes["max_sizes"])


def _grid(
    layer: LayerContext, priors: Module, count: int, x: Value, image: Value
) -> Value:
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
    )
    shape = (1, 2, 4 * count * math.prod(x.shape[2:]))
    return layer.module(priors, x, image, shape=shape)


def _pair(layer: LayerContext, both: str, *each: str) -> tuple[float, ...] | None:
    p = layer.fields.prior_box_param
    if not any(map(p.has, each)):
        return (positive(layer, p, both),) * 2 if p.has(both) else None
    if p.has(both):
        raise layer.error(f"takes either {both}, or {' and '.join(each)}.")
    return tuple(positive(layer, p, name) for name in each)

"""LiteFlowNet. Its Warp counts as the stock one, and PWC-Net's as another meaning."""

import math

from caffe2torch.compiler.layers.arithmetic import NATURAL, checked_base
from caffe2torch.compiler.layers.numbers import shortest
from caffe2torch.dialects.clues import kind
from caffe2torch.dialects.topics import STOCK
from caffe2torch.forks.flownet2 import check_field
from caffe2torch.plugin import (
    ALIGNED,
    LayerContext,
    Traits,
    Value,
    converts,
    method,
    module,
    topic,
)

topic(
    "Warp",
    hints=[(kind("Grid"), STOCK)],
    doubts=[lambda *_: "may take positions or a flow, and no field shows which"],
    choices=["--dialect liteflownet: LiteFlowNet (its second bottom holds positions)"],
    origin="liteflownet",
)


@converts("Warp", traits=ALIGNED)
def warp(layer: LayerContext, x: Value, positions: Value) -> Value:
    """Bilinear samples at positions in pixels, with zeros around the map."""
    has_grid = "Grid" in layer.dialect.files.by_kind
    if layer.options.dialect not in (None, "liteflownet") and not has_grid:
        raise layer.error(
            f"has no meaning in the dialect {layer.options.dialect}. Give --dialect "
            "liteflownet if its second bottom holds positions, or --dialect pwcnet."
        )
    check_field(layer, x, positions)
    return layer.module(module("Remap"), x, positions)


@converts("Grid", traits=Traits(pixels="aligned", bottoms={0: "size"}))
def grid(layer: LayerContext, like: Value) -> Value:
    """Each pixel's x and y."""
    layer.expect_rank(like, 4)
    shape = (like.shape[0], 2, *like.shape[2:])
    return layer.module(module("PixelGrid"), like, shape=shape)


@converts("ExpMax", traits=ALIGNED)
def exp_max(layer: LayerContext, x: Value) -> Value:
    """The exponent of each channel's distance from the largest."""
    p = layer.fields.expmax_param
    layer.expect_rank(x, 4)
    base = checked_base(layer, p.base)
    rate = 1 if base == NATURAL else math.log(base)
    return layer.module(
        module("ExpMax", shortest(rate * p.scale), shortest(rate * p.shift)), x
    )


@converts("NegSquare", traits=ALIGNED)
def neg_square(layer: LayerContext, x: Value) -> Value:
    """Minus the square."""
    return layer.expression(method(method(x, "square"), "neg"), x.shape)

"""ParseNet."""

from caffe2torch.compiler.layers.affine import shape_argument
from caffe2torch.compiler.layers.batch_norms import checked_eps
from caffe2torch.compiler.layers.bottoms import four_axes
from caffe2torch.compiler.layers.geometry import Window
from caffe2torch.forks.deconvnet import (
    SPREADS,
    checked_window,
    unpool_method,
    unpool_window,
)
from caffe2torch.forks.segnet import scale_and_shift
from caffe2torch.plugin import (
    LayerContext,
    Sliding,
    Traits,
    Value,
    converts,
    module,
    topic,
)

topic("BN", "parsenet")
topic("norm_param", "parsenet")


@converts("BN", meaning="parsenet")
def parsenet_bn(layer: LayerContext, x: Value) -> Value:
    """ParseNet's: the batch's statistics, for each channel or each position."""
    p = layer.fields.bn_param
    p.ignore("decay")
    if p.moving_average and layer.source.phase == "test":
        raise layer.error(
            "sets moving_average, but ParseNet never saves those averages in a "
            "caffemodel. Remove the field to use each batch's own statistics."
        )
    x = four_axes(layer, x)
    features = x.shape[1:2] if p.across_spatial else x.shape[1:]
    weights = scale_and_shift(layer, p, features)
    norm = module(
        "BatchStatsNorm", shape_argument(features), checked_eps(layer, p.var_eps)
    )
    return layer.module(norm, x, role="norm", weights=weights)


@converts(
    "UnPooling",
    traits=Traits(pixels=Sliding("unpooling_param", True, "out_"), bottoms={1: "size"}),
)
def parsenet_unpooling(
    layer: LayerContext, x: Value, like: Value | None = None
) -> Value:
    """Spreads values over windows, which a second bottom's size can set."""
    p = layer.fields.unpooling_param
    layer.expect_rank(x, 4)
    how = unpool_method(layer, "FIXED", "DIV", "REP")
    name = "PointUnpool" if how == "FIXED" else "SpreadUnpool"
    unpool = module(name, **SPREADS.get(how, {}))
    if like:
        layer.expect_rank(like, 4)
        p.ignore(*(name for name in p.entries if name.startswith("out_")))
        sides = list(zip(x.shape[2:], like.shape[2:], strict=True))
        kernel = tuple(-(-target // n) for n, target in sides)
        pad = tuple(-target % n // 2 for n, target in sides)
        window = checked_window(layer, Window(kernel, kernel, pad, (1, 1)))
    else:
        window = unpool_window(layer, "out_")
        unpool = unpool.given(
            kernel_size=window.kernel, stride=window.stride, padding=window.pad
        )
    shape = (*x.shape[:2], *window.spread(x.shape[2:]))
    return layer.module(unpool, x, *[like] if like else [], shape=shape)

"""DeconvNet's unpooling, on which SegNet's and ParseNet's build."""

from caffe2torch.compiler.layers.geometry import Window, is_given, paired
from caffe2torch.plugin import LayerContext, Shape, Traits, Value, converts, module

# What SpreadUnpool divides by, for each method that fills whole windows.
SPREADS: dict[str, dict[str, bool]] = {
    "TILE": {},
    "AVE": {"per_area": True},
    "REP": {"per_overlap": True},
    "DIV": {"per_area": True, "per_overlap": True},
}


@converts("Unpooling", "UNPOOLING", traits=Traits(bottoms={1: "pixels"}))
def unpooling(layer: LayerContext, x: Value, mask: Value | None = None) -> Value:
    """Puts values back where a pooling mask says, or spreads them over windows."""
    return unpool(layer, x, mask, is_deconvnet=layer.source.type == "UNPOOLING")


def unpool(
    layer: LayerContext, x: Value, mask: Value | None, is_deconvnet: bool
) -> Value:
    p = layer.fields.unpooling_param
    layer.expect_rank(x, 4)
    window = unpool_window(layer, "")
    size = paired(layer, p, "unpool_size", None) if is_given(p, "unpool_size") else None
    is_deconvnet = is_deconvnet or bool(size)
    how = unpool_method(layer, "MAX", "AVE", *["TILE"] * is_deconvnet)
    if is_deconvnet and any(window.pad):
        raise layer.error("has a pad, which DeconvNet's unpooling does not take.")
    # The output has `extra` more pixels than the input's times the stride.
    extra = tuple(
        max(least - stride, 1) if is_deconvnet else least - stride
        for least, stride in zip(window.least_size, window.stride, strict=True)
    )
    if how == "MAX" and mask:
        return unpool_to_mask(layer, x, mask, window.stride, extra, size)
    if how == "MAX" and not is_deconvnet:
        raise layer.error("needs a second bottom: the mask of a MAX pooling.")
    name = "PointUnpool" if how == "MAX" else "SpreadUnpool"
    kernel = (1, 1) if how == "MAX" else window.kernel
    shape = (*x.shape[:2], *(size or _grown(x, window.stride, extra)))
    # A window of one pixel is the top left one; the output keeps its size.
    spare = tuple(
        more + stride + 2 * pad - k
        for more, stride, pad, k in zip(
            extra, window.stride, window.pad, kernel, strict=True
        )
    )
    spread = module(name, kernel, window.stride, window.pad, spare, size)
    spread = spread.given(**SPREADS.get(how, {}))
    return layer.module(spread, x, shape=shape, fixes_size=bool(size))


def unpool_to_mask(
    layer: LayerContext,
    x: Value,
    mask: Value,
    stride: Shape,
    extra: Shape,
    size: Shape | None,
) -> Value:
    if mask.shape != x.shape:
        raise layer.mismatch(x, mask)
    arguments = {"size": size} if size else {"stride": stride, "extra": extra}
    scatter = module("MaskUnpool", **arguments)
    shape = (*x.shape[:2], *(size or _grown(x, stride, extra)))
    return layer.module(scatter, x, mask, shape=shape, fixes_size=bool(size))


def _grown(x: Value, stride: Shape, extra: Shape) -> Shape:
    sides = zip(x.shape[2:], stride, extra, strict=True)
    return tuple(n * step + more for n, step, more in sides)


def unpool_method(layer: LayerContext, default: str, *others: str) -> str:
    how: str = layer.fields.unpooling_param.get("unpool", default)
    if how not in (default, *others):
        raise layer.error(
            f"cannot unpool by {how}. Choose from {', '.join((default, *others))}."
        )
    return how


def unpool_window(layer: LayerContext, prefix: str) -> Window:
    p = layer.fields.unpooling_param
    kernel = paired(layer, p, f"{prefix}kernel_size", None)
    stride = paired(layer, p, f"{prefix}stride", 1)
    pad = paired(layer, p, f"{prefix}pad", 0)
    return checked_window(layer, Window(kernel, stride, pad, (1, 1)))


def checked_window(layer: LayerContext, window: Window) -> Window:
    if any(pad >= k for k, pad in zip(window.kernel, window.pad, strict=True)):
        raise layer.error(
            f"would have a pad of {window.pad}, which must be smaller than its kernel "
            f"of {window.kernel}. Check its fields and the sizes of its bottoms."
        )
    return window

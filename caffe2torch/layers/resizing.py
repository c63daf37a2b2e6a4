"""Layers that change a map's height and width."""

from caffe2torch.code import Index
from caffe2torch.graph import Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.geometry import compact
from caffe2torch.layers.registry import converts


@converts("Interp")
def interp(layer: LayerContext, x: Value) -> Value:
    """Bilinear resizing with aligned corners, after an optional crop."""
    p = layer.fields.interp_param
    layer.expect_rank(x, 2, 3, 4)
    if missing := 4 - len(x.shape):
        padded = Index(x, (..., *[None] * missing))
        x = layer.expression(padded, (*x.shape, *[1] * missing), "reshape", "planes")
    start, end = -p.pad_beg, -p.pad_end
    if start < 0 or end < 0:
        raise layer.error(
            "has a positive pad, which Caffe refuses too. pad_beg and pad_end can only "
            "crop: make them 0 or negative."
        )
    if start or end:
        kept = slice(start or None, -end or None)
        shape = (*x.shape[:2], *(n - start - end for n in x.shape[2:]))
        x = layer.expression(Index(x, (..., kept, kept)), shape, "reshape", "crop")

    # Which fields are present decides, not their values.
    factors = {"zoom": p.get("zoom_factor"), "shrink": p.get("shrink_factor")}
    factors = {name: factor for name, factor in factors.items() if factor is not None}
    size = (p.get("height"), p.get("width"))
    if len(factors) != 1 and None not in size:
        fixed = module(
            "nn.Upsample", compact(size), mode="bilinear", align_corners=True
        )
        shape = (*x.shape[:2], *size)
        return layer.module(fixed, x, shape=shape, role="resize", fixes_size=True)
    if not factors or min(factors.values()) < 1:
        raise layer.error(
            "needs a zoom_factor or shrink_factor of 1 or more, or height and width."
        )
    zoom, shrink = factors.get("zoom", 1), factors.get("shrink", 1)
    shape = (*x.shape[:2], *((n - 1) // shrink * zoom + 1 for n in x.shape[2:]))
    return layer.module(module("Interp", zoom, shrink), x, shape=shape, role="resize")

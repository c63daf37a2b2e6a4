"""Layers that change a map's height and width."""

from caffe2torch.code import Index
from caffe2torch.graph import Shape, Value, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.geometry import compact
from caffe2torch.layers.registry import converts
from caffe2torch.layers.unpooling import segnet_unpooling

SIZE_FIELDS = ("zoom_factor", "shrink_factor", "height", "width")


@converts("Interp")
def interp(layer: LayerContext, x: Value, like: Value | None = None) -> Value:
    """Bilinear resizing with aligned corners, after an optional crop."""
    p = layer.fields.interp_param
    x = _cropped_planes(layer, x)
    if like:
        if not p.use_blob_size and any(map(p.has, SIZE_FIELDS)):
            raise layer.error(
                "has both a second bottom and a size or factor, and forks differ in "
                "which wins. Keep one."
            )
        p.ignore(*SIZE_FIELDS)
        return interp_like(layer, x, like)
    if p.use_blob_size:
        raise layer.error("sets use_blob_size, so it needs a second bottom.")
    zoom, shrink, size = _target(layer)
    scaled = [(n - 1) // shrink * zoom + 1 for n in x.shape[2:]]
    shape = (*x.shape[:2], *(size or scaled))
    if p.is_seglabel:
        nearest = module("InterpLabels", zoom, shrink, size)
        return layer.module(nearest, x, shape=shape, fixes_size=bool(size))
    resize = module("Interp", zoom, shrink)
    if size:
        resize = module("nn.Upsample", compact(size), None, "bilinear", True)
    return layer.module(resize, x, shape=shape, role="resize", fixes_size=bool(size))


@converts("Interp", meaning="msrnet")
def interp_even(layer: LayerContext, x: Value, like: Value | None = None) -> Value:
    """Bilinear resizing in which only the first corner is aligned."""
    p = layer.fields.interp_param
    if like or any((p.is_seglabel, p.use_blob_size)):  # these come from other forks
        return interp(layer, x, like)
    x = _cropped_planes(layer, x)
    zoom, shrink, size = _target(layer)
    odd = x.shape[2] % 2
    if odd in x.shape[2:]:
        raise layer.error("cannot resize a single row or column in this dialect.")
    size_out = size or [(n - odd) // shrink * zoom for n in x.shape[2:]]
    shape = (*x.shape[:2], *(n + odd for n in size_out))
    resize = module("InterpEven", zoom, shrink, size)
    return layer.module(resize, x, shape=shape, role="resize")


@converts("InterpAdvance")
def interp_like(layer: LayerContext, x: Value, like: Value) -> Value:
    """Bilinear resizing with aligned corners, to the size of the second bottom."""
    layer.expect_rank(x, 4)
    layer.expect_rank(like, 4)
    shape = (*x.shape[:2], *like.shape[2:])
    return layer.module(module("InterpLike"), x, like, shape=shape, role="resize")


@converts("Upsample")
def upsample(layer: LayerContext, x: Value, mask: Value | None = None) -> Value:
    """`nn.Upsample`, which repeats pixels; with a pooling mask, SegNet's unpooling."""
    if mask:
        return segnet_unpooling(layer, x, mask)
    layer.expect_rank(x, 4)
    scale = layer.fields.upsample_param.get("scale", 1)
    # Torch's plain mode multiplies by 1 / scale, which is exact for powers of two only.
    mode = "nearest-exact" if scale & (scale - 1) else "nearest"
    repeat = module("nn.Upsample", scale_factor=scale, mode=mode)
    shape = (*x.shape[:2], *(n * scale for n in x.shape[2:]))
    return layer.module(repeat, x, shape=shape, role="resize")


@converts("Padding")
def padding(layer: LayerContext, x: Value) -> Value:
    """`nn.ZeroPad2d`, which crops where the amounts are negative."""
    layer.expect_rank(x, 4)
    p = layer.fields.get("padding_param")
    start, end = (p.get("pad_beg", 0), p.get("pad_end", 0)) if p else (0, 0)
    if {type(start), type(end)} != {int} or start * end < 0:
        raise layer.error("needs pad_beg and pad_end to be whole numbers of one sign.")
    pad = module("nn.ZeroPad2d", compact((start, end) * 2))
    shape = (*x.shape[:2], *(n + start + end for n in x.shape[2:]))
    return layer.module(pad, x, shape=shape)


def _cropped_planes(layer: LayerContext, x: Value) -> Value:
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
    return x


def _target(layer: LayerContext) -> tuple[int, int, Shape | None]:
    """Zoom and shrink, or else a size. Which fields are present decides."""
    p = layer.fields.interp_param
    zoom, shrink, *size = map(p.get, SIZE_FIELDS)
    factors = [factor for factor in (zoom, shrink) if factor is not None]
    if len(factors) != 1 and None not in size and min(size) > 0:
        return 1, 1, tuple(size)
    if not factors or min(factors) < 1 or (len(factors) == 2 and None not in size):
        raise layer.error(
            "needs a zoom_factor or shrink_factor of 1 or more, or height and width."
        )
    return zoom or 1, shrink or 1, None

"""PSPNet, whose Caffe also keeps some older meanings of stock layers."""

from dataclasses import replace

from caffe2torch.compiler.ir.expressions import Index
from caffe2torch.compiler.layers.arithmetic import NATURAL, exp, linear
from caffe2torch.compiler.layers.batch_norms import (
    USES_STORED,
    add_norm,
    channel_weight,
    checked_eps,
    norm_top,
)
from caffe2torch.compiler.layers.geometry import compact
from caffe2torch.compiler.layers.losses import old_sigmoid_loss
from caffe2torch.dialects.topics import SHARED_NORMS
from caffe2torch.plugin import (
    AFFINE,
    ALIGNED,
    LayerContext,
    Message,
    Shape,
    Traits,
    Value,
    Weight,
    call,
    converts,
    module,
    operator,
    topic,
)

topic("Accuracy", "pspnet")
topic("Exp", "pspnet")
topic("InfogainLoss", "pspnet")
topic("bilinear filler", "pspnet")
topic("SigmoidCrossEntropyLoss", "pspnet")
topic(SHARED_NORMS, "pspnet")

SIZE_FIELDS = ("zoom_factor", "shrink_factor", "height", "width")


def _unfreeze(fields: Message) -> None:
    if fields.bn_param.has("frozen"):  # the field stays, since it shows the fork
        fields.bn_param.add("frozen", False)


@converts("BN", traits=replace(AFFINE, unfreeze=_unfreeze))
def pspnet_bn(layer: LayerContext, x: Value) -> Value:
    """PSPNet's batch norm. With `frozen`, nothing in it changes under `train()`."""
    p = layer.fields.bn_param
    weights = bn_weights(layer, x, last_fill=float(p.frozen))
    return bn_top(layer, x, weights, "BiasedBatchNorm", p.eps)


def bn_weights(layer: LayerContext, x: Value, last_fill: float) -> dict[str, Weight]:
    p = layer.fields.bn_param
    layer.expect_rank(x, 2, 3, 4, 5)  # ECO's takes clips
    blob = (1, x.shape[1], 1, 1)
    return {
        "weight": channel_weight(layer, blob, p.slope_filler),
        "bias": channel_weight(layer, blob, p.bias_filler),
        "running_mean": channel_weight(layer, blob),
        "running_var": channel_weight(layer, blob, fill=last_fill),
    }


def bn_top(
    layer: LayerContext,
    x: Value,
    weights: dict[str, Weight],
    trainable: str,
    eps: float,
) -> Value:
    p, eps = layer.fields.bn_param, checked_eps(layer, eps)
    stored, momentum = USES_STORED[layer.pinned_phase], round(1 - p.momentum, 12)
    if p.frozen:
        return add_norm(layer, module("FrozenBatchNorm", x.shape[1], eps), x, weights)
    return norm_top(layer, x, weights, stored, trainable, eps, momentum)


@converts("Interp", traits=Traits(keeps="range", bottoms={1: "size"}))
def interp(layer: LayerContext, x: Value, like: Value | None = None) -> Value:
    """Bilinear resizing with aligned corners, after an optional crop."""
    p = layer.fields.interp_param
    x = cropped_planes(layer, x)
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
    zoom, shrink, size = interp_target(layer)

    def resizes(sides: Shape) -> Shape:
        return size or tuple((n - 1) // shrink * zoom + 1 for n in sides)

    shape = (*x.shape[:2], *resizes(x.shape[2:]))
    if p.is_seglabel:
        nearest = module("InterpLabels", zoom, shrink, size)
        return layer.module(nearest, x, shape=shape, fixes_size=bool(size))
    resize = module("Interp", zoom, shrink)
    if size:
        resize = module("nn.Upsample", compact(size), None, "bilinear", True)
    return layer.module(
        resize, x, shape=shape, role="resize", fixes_size=bool(size), resizes=resizes
    )


@converts("InterpAdvance", traits=Traits(keeps="range", bottoms={1: "size"}))
def interp_like(layer: LayerContext, x: Value, like: Value) -> Value:
    """Bilinear resizing with aligned corners, to the size of the second bottom."""
    layer.expect_rank(x, 4)
    layer.expect_rank(like, 4)
    shape = (*x.shape[:2], *like.shape[2:])
    return layer.module(module("InterpLike"), x, like, shape=shape, role="resize")


def cropped_planes(layer: LayerContext, x: Value) -> Value:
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


def interp_target(layer: LayerContext) -> tuple[int, int, Shape | None]:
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


@converts("SpatialProduct", traits=ALIGNED)
def spatial_product(layer: LayerContext, x: Value, weights: Value) -> Value:
    """Every channel times a one-channel map."""
    layer.expect_rank(x, 2, 3, 4)
    if weights.shape != (x.shape[0], 1, *x.shape[2:]):
        raise layer.mismatch(x, weights)
    return layer.expression(operator("*", x, weights), x.shape, "product")


@converts("Exp", meaning="pspnet")
def pspnet_exp(layer: LayerContext, x: Value) -> Value:
    """With the default base, `shift` gives a factor of (-1)^shift, not e^shift."""
    p = layer.fields.exp_param
    if p.base != NATURAL:
        return exp(layer, x)
    if p.shift % 1 != 0:
        raise layer.error(
            f"has a shift of {p.shift} and the default base, for which PSPNet's Caffe "
            "gives NaN. Set base: 2.7182818."
        )
    y = call("torch.exp", linear(x, p.scale))
    return layer.expression(linear(y, -1 if p.shift % 2 else 1), x.shape)


@converts("SigmoidCrossEntropyLoss", meaning="pspnet")
def pspnet_sigmoid_loss(layer: LayerContext, logits: Value, labels: Value) -> Value:
    """Divided by the batch size, with no label ignored."""
    return old_sigmoid_loss(layer, logits, labels)

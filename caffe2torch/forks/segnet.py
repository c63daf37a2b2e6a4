"""SegNet, with ENet's and Amulet's additions. Darknet's ports share its Upsample."""

import ast

from caffe2torch.compiler.layers.affine import scale_top
from caffe2torch.compiler.layers.bottoms import check_labels, four_axes
from caffe2torch.compiler.layers.geometry import paired
from caffe2torch.compiler.layers.losses import class_weights, loss_top, normalization
from caffe2torch.compiler.layers.metrics import accuracy
from caffe2torch.forks.deconvnet import unpool_to_mask
from caffe2torch.plugin import (
    AFFINE,
    LayerContext,
    Message,
    Shape,
    Traits,
    Value,
    Weight,
    call,
    converts,
    layer_type,
    method,
    module,
    operator,
    topic,
)

topic("Accuracy", "segnet")
topic("BN", "segnet")
topic("SoftmaxWithLoss", "segnet")
layer_type("DenseImageData", traits=Traits(data="images"))


@converts("BN", meaning="segnet")
def segnet_bn(layer: LayerContext, x: Value) -> list[Value]:
    """SegNet's: the batch's statistics in any phase, or in INFERENCE mode a scale."""
    p = layer.fields.bn_param
    return _without_statistics(layer, p, p.bn_mode, x)


@converts("BNplus", traits=AFFINE)
def bn_plus(layer: LayerContext, x: Value) -> list[Value]:
    """SegNet's BN under another name."""
    p = layer.fields.bnplus_param
    return _without_statistics(layer, p, p.bnplus_mode, x)


def _without_statistics(
    layer: LayerContext, p: Message, mode: str, x: Value
) -> list[Value]:
    x = four_axes(layer, x)
    channels = x.shape[1]
    weights = scale_and_shift(layer, p, (channels,))
    if mode == "INFERENCE":
        return [scale_top(layer, module("Scale", channels), x, weights)]
    norm = module("BatchStatsNorm", channels)
    y = layer.module(norm, x, role="norm", weights=weights)
    batch, shape = method(x, "detach"), (1, channels, 1, 1)
    statistics = {
        "mean": call("torch.mean", batch, (0, 2, 3), keepdim=True),
        "variance": call("torch.var", batch, (0, 2, 3), correction=0, keepdim=True),
    }
    wanted = list(statistics)[: len(layer.source.tops) - 1]
    return [y, *(layer.expression(statistics[s], shape, part=s) for s in wanted)]


def scale_and_shift(
    layer: LayerContext, p: Message, features: Shape
) -> dict[str, Weight]:
    blob = (1, *features, 1, 1)[:4]
    blobs = {
        "weight": layer.weight(blob, p.scale_filler),
        "bias": layer.weight(blob, p.shift_filler),
    }
    return {key: w.reshaped(*features) for key, w in blobs.items()}


@converts("Upsample", traits=Traits(keeps="values", bottoms={1: "pixels"}))
def upsample(layer: LayerContext, x: Value, mask: Value | None = None) -> Value:
    """`nn.Upsample`, which repeats pixels; with a pooling mask, SegNet's unpooling."""
    if mask:
        return _unpooling(layer, x, mask)
    layer.expect_rank(x, 4)
    unstated = 2 if layer.dialect.meaning("Upsample", layer.source) == "tensorrt" else 1
    scale = layer.fields.upsample_param.get("scale", unstated)
    # Torch's plain mode multiplies by 1 / scale, which is exact for powers of two only.
    mode = "nearest-exact" if scale & (scale - 1) else "nearest"
    repeat = module("nn.Upsample", scale_factor=scale, mode=mode)
    shape = (*x.shape[:2], *(n * scale for n in x.shape[2:]))
    return layer.module(repeat, x, shape=shape, role="resize")


def _unpooling(layer: LayerContext, x: Value, mask: Value) -> Value:
    p = layer.fields.upsample_param
    layer.expect_rank(x, 4)
    size = (p.get("upsample_h"), p.get("upsample_w"))
    if None not in size:
        p.ignore("scale", "scale_h", "scale_w", "pad_out_h", "pad_out_w")
        return unpool_to_mask(layer, x, mask, (2, 2), (0, 0), size)
    scale, extra = paired(layer, p, "scale", 2), (-p.pad_out_h, -p.pad_out_w)
    if any(less and n != 2 for n, less in zip(scale, extra, strict=True)):
        raise layer.error(
            "sets pad_out_h or pad_out_w, which needs a scale of 2. Give upsample_h "
            "and upsample_w instead."
        )
    return unpool_to_mask(layer, x, mask, scale, extra, None)


@converts("SoftmaxWithLoss", meaning="segnet")
def weighted_softmax_loss(layer: LayerContext, scores: Value, labels: Value) -> Value:
    """Cross-entropy with class weights. Only `normalize` chooses its divisor."""
    p = layer.fields.loss_param
    axis = check_labels(layer, scores, labels, layer.fields.softmax_param.axis)
    divisor = normalization(layer, "VALID", newer=False)
    loss = module("SoftmaxLoss", p.get("ignore_label"), divisor, axis)
    weights = p.class_weighting
    if p.weight_by_label_freqs:
        loss = loss.given(
            class_weights=class_weights(layer, weights, scores.shape[axis])
        )
    return loss_top(layer, loss, scores, labels)


@converts("Accuracy", meaning="segnet")
def segnet_accuracy(layer: LayerContext, scores: Value, labels: Value) -> list[Value]:
    """Its second top is a column, with 1 for an absent class."""
    overall, *rest = accuracy(layer, scores, labels, absent=1.0)
    for each in rest:
        column, shape = method(each, "reshape", -1, 1, 1, 1), (*each.shape, 1, 1, 1)
        return [overall, layer.expression(column, shape, "reshape", "per_class")]
    return [overall]


def _dropout_traits(fields: Message) -> Traits:
    drops = "TRAIN" in fields.python_param.param_str
    return Traits(random="always" if drops else None, pixels="aligned")


@converts("spatial_dropout.SpatialDropoutLayer", traits=_dropout_traits)
def spatial_dropout(layer: LayerContext, x: Value) -> Value:
    """ENet's `nn.Dropout2d`. Its TEST mode still divides by `1 - p`."""
    layer.expect_rank(x, 4)
    try:
        settings = ast.literal_eval(layer.fields.python_param.param_str.strip())
        drops, ratio = settings["phase"] == "TRAIN", float(settings["p"])
    except Exception:  # noqa: BLE001  Text that is no literal raises many kinds.
        drops, ratio = False, 0
    if not 0 < ratio < 1:
        raise layer.error(
            "needs a param_str such as \"{'phase': 'TEST', 'p': 0.1}\", of plain "
            "values, with p between 0 and 1."
        )
    if not drops:
        return layer.expression(operator("/", x, round(1 - ratio, 12)), x.shape)
    if layer.options.phase == "test":
        return layer.expression(call("F.dropout2d", x, ratio), x.shape, "dropout")
    return layer.module(module("nn.Dropout2d", ratio), x, role="dropout")

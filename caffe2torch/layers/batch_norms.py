"""Batch normalisation: stock Caffe's, and each fork's."""

from collections.abc import Mapping

import numpy as np

from caffe2torch.code import call, method
from caffe2torch.dialects.table import SHARED_NORMS, STOCK
from caffe2torch.graph import Shape, Value, Weight, module
from caffe2torch.layers.affine import shape_argument
from caffe2torch.layers.bottoms import four_axes
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.registry import converts
from caffe2torch.reader.message import Message

# Whether a layer with a phase of its own uses the stored statistics.
_PINNED = {"test": True, "train": False, None: None}


@converts("BN")
def pspnet_bn(layer: LayerContext, x: Value) -> Value:
    """PSPNet's batch norm. With `frozen`, nothing in it changes under `train()`."""
    p = layer.fields.bn_param
    layer.expect_rank(x, 2, 3, 4)
    channels, eps, momentum = x.shape[1], _eps(layer, p.eps), round(1 - p.momentum, 12)
    blob = (1, channels, 1, 1)
    blobs = {
        "weight": layer.weight(blob, p.slope_filler),
        "bias": layer.weight(blob, p.bias_filler),
        "running_mean": layer.weight(blob),
        "running_var": layer.weight(blob, fill=float(p.frozen)),
    }
    weights = {key: w.holding(w.array.reshape(channels)) for key, w in blobs.items()}
    if p.frozen:
        norm = module("FrozenBatchNorm", channels, eps)
        return layer.module(norm, x, role="norm", weights=weights)
    stored = _PINNED[layer.pinned_phase]
    return _norm(layer, x, weights, stored, "BiasedBatchNorm", eps, momentum)


@converts("BN", meaning="segnet")
def segnet_bn(layer: LayerContext, x: Value) -> list[Value]:
    """SegNet's: the batch's statistics in any phase, or in INFERENCE mode a scale."""
    p = layer.fields.bn_param
    return _without_statistics(layer, p, p.bn_mode, x)


@converts("BNplus")
def bn_plus(layer: LayerContext, x: Value) -> list[Value]:
    """SegNet's BN under another name."""
    p = layer.fields.bnplus_param
    return _without_statistics(layer, p, p.bnplus_mode, x)


def _without_statistics(
    layer: LayerContext, p: Message, mode: str, x: Value
) -> list[Value]:
    x = four_axes(layer, x)
    channels = x.shape[1]
    weights = _scale_and_shift(layer, p, (channels,))
    if mode == "INFERENCE":
        scaling = module("Scale", channels)
        return [layer.module(scaling, x, role="scale", weights=weights)]
    norm = module("BatchStatsNorm", channels)
    y = layer.module(norm, x, role="norm", weights=weights)
    batch, shape = method(x, "detach"), (1, channels, 1, 1)
    statistics = {
        "mean": call("torch.mean", batch, (0, 2, 3), keepdim=True),
        "variance": call("torch.var", batch, (0, 2, 3), correction=0, keepdim=True),
    }
    wanted = list(statistics)[: len(layer.source.tops) - 1]
    return [y, *(layer.expression(statistics[s], shape, part=s) for s in wanted)]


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
    weights = _scale_and_shift(layer, p, features)
    norm = module("BatchStatsNorm", shape_argument(features), _eps(layer, p.var_eps))
    return layer.module(norm, x, role="norm", weights=weights)


def _scale_and_shift(
    layer: LayerContext, p: Message, features: Shape
) -> dict[str, Weight]:
    blob = (1, *features, 1, 1)[:4]
    blobs = {
        "weight": layer.weight(blob, p.scale_filler),
        "bias": layer.weight(blob, p.shift_filler),
    }
    return {key: w.holding(w.array.reshape(features)) for key, w in blobs.items()}


@converts("BatchNorm")
def batch_norm(layer: LayerContext, x: Value) -> Value:
    """Batch norm, fused with its Scale. `use_global_stats` outlasts `train()`."""
    p = layer.fields.batch_norm_param
    channels = _channels(layer, x)
    _settle_sharing(layer)
    mean, variance = layer.weight([channels]), layer.weight([channels])
    count = layer.weight([1])
    factor = np.float32(1) / count.array[0] if count.array[0] else np.float32(0)
    weights = {
        "running_mean": mean.holding(mean.array * factor),
        "running_var": variance.holding(variance.array * factor),
        "num_batches_tracked": count.holding(count.array.reshape(())),
    }
    stored = p.get("use_global_stats", layer.source.phase == "test")
    trainable = "SummingBatchNorm"
    if p.update_global_stats and stored and layer.source.phase == "train":
        trainable, stored = "AdaptingBatchNorm", _PINNED[layer.pinned_phase]
    elif layer.options.phase == "train":
        stored = stored or None  # else eval() should switch to the stored statistics
    elif stored and not p.has("use_global_stats"):
        stored = None
    momentum = round(1 - p.moving_average_fraction, 12)
    return _norm(layer, x, weights, stored, trainable, _eps(layer, p.eps), momentum)


def _settle_sharing(layer: LayerContext) -> None:
    source, saved = layer.source, layer.supply.saved
    in_doubt = len(layer.fields.param) == 3 and saved.is_overwritten(source)
    if in_doubt and layer.dialect.meaning(SHARED_NORMS, source) != STOCK:
        saved.apart.add(source)


@converts("BatchNorm", meaning="nvcaffe")
def nvcaffe_batch_norm(layer: LayerContext, x: Value) -> Value:
    """NVCaffe's: true averages, perhaps a scale and bias, and only the phase counts."""
    p = layer.fields.batch_norm_param
    p.ignore("use_global_stats")
    channels, saved = _channels(layer, x), layer.saved_blobs
    order = ["running_mean", "running_var", "unused"]
    affine = p.scale_bias or p.has("scale_filler") or p.has("bias_filler")
    if len(saved) == 5 and channels == 1 and not p.scale_bias:
        raise layer.error(
            "has five blobs and one channel, so nothing shows their order, which "
            "changed after NVCaffe 0.15. If the weights are from a later version, add "
            "scale_bias: true."
        )
    if len(saved) == 5 and channels > 1 and saved[4].size == 1:  # version 0.15
        order = ["weight", "bias", *order]
    elif affine or len(saved) == 5:
        order += ["weight", "bias"]
    fillers = {"weight": p.get("scale_filler"), "bias": p.get("bias_filler")}
    weights = {
        key: layer.weight(
            [1 if key == "unused" else channels],
            fillers.get(key),
            fill=float(key in ("weight", "unused")),
        )
        for key in order
    }
    del weights["unused"]
    stored, eps = _PINNED[layer.pinned_phase], max(p.eps, 1e-5)
    momentum = round(1 - p.moving_average_fraction, 12)
    return _norm(layer, x, weights, stored, "RestartingBatchNorm", eps, momentum)


def _eps(layer: LayerContext, eps: float) -> float:
    if not eps >= 0:
        raise layer.error(f"needs an eps of 0 or more, not {eps}.")
    return eps or 1e-37  # torch will not train with 0, and this adds nothing


def _channels(layer: LayerContext, x: Value) -> int:
    """A vector counts as a batch with one channel."""
    return 1 if len(x.shape) == 1 else x.shape[layer.axis(1, x)]


def _norm(
    layer: LayerContext,
    x: Value,
    weights: Mapping[str, Weight],
    stored: bool | None,
    trainable: str,
    eps: float,
    momentum: float,
) -> Value:
    """`stored` pins the choice of statistics; None leaves it to `train()`."""
    channels, affine = _channels(layer, x), "weight" in weights
    if stored:
        norm = module("FrozenStatsNorm", channels, eps, affine)
    elif stored is None and layer.options.phase == "test" and len(x.shape) == 4:
        norm = module("nn.BatchNorm2d", channels, eps, momentum, affine)
    else:
        norm = module(trainable, channels, eps, momentum, affine, stored is False)
    if norm.name != trainable:
        weights = {k: w for k, w in weights.items() if k != "num_batches_tracked"}
    if len(x.shape) > 1:
        return layer.module(norm, x, role="norm", weights=weights)
    column = layer.expression(method(x, "unsqueeze", 1), (*x.shape, 1), "reshape", "2d")
    y = layer.module(norm, column, role="norm", weights=weights, part="norm")
    return layer.expression(method(y, "squeeze", 1), x.shape, "reshape")

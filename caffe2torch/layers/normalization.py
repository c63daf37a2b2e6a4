"""Batch normalisation in its variants, Scale, and LRN."""

from collections.abc import Mapping

import numpy as np

from caffe2torch.code import Index, operator
from caffe2torch.errors import dimensions
from caffe2torch.graph import Value, Weight, module
from caffe2torch.layers.context import LayerContext
from caffe2torch.layers.registry import converts


@converts("BN")
def pspnet_bn(layer: LayerContext, x: Value) -> Value:
    """PSPNet's batch norm. With `frozen`, nothing in it changes under `train()`."""
    p = layer.fields.bn_param
    layer.expect_rank(x, 2, 3, 4)
    channels, eps, momentum = x.shape[1], p.eps, round(1 - p.momentum, 12)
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
    stored = {"test": True, "train": False, None: None}[layer.pinned_phase]
    return _norm(layer, x, weights, stored, "BiasedBatchNorm", eps, momentum)


@converts("BatchNorm")
def batch_norm(layer: LayerContext, x: Value) -> Value:
    """Batch norm, fused with its Scale. `use_global_stats` outlasts `train()`."""
    p = layer.fields.batch_norm_param
    layer.expect_rank(x, 2, 3, 4, 5)
    mean, variance = layer.weight(x.shape[1:2]), layer.weight(x.shape[1:2])
    count = layer.weight([1])
    factor = np.float32(1) / count.array[0] if count.array[0] else np.float32(0)
    weights = {
        "running_mean": mean.holding(mean.array * factor),
        "running_var": variance.holding(variance.array * factor),
        "num_batches_tracked": count.holding(count.array.reshape(())),
    }
    stored = p.get("use_global_stats", layer.source.phase == "test")
    if layer.options.phase == "train":
        stored = stored or None  # else eval() should switch to the stored statistics
    elif stored and not p.has("use_global_stats"):
        stored = None
    momentum = round(1 - p.moving_average_fraction, 12)
    return _norm(layer, x, weights, stored, "SummingBatchNorm", p.eps, momentum)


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
    channels, affine = x.shape[1], "weight" in weights
    if stored:
        norm = module("FrozenStatsNorm", channels, eps, affine)
    elif stored is None and layer.options.phase == "test" and len(x.shape) == 4:
        norm = module("nn.BatchNorm2d", channels, eps, momentum, affine)
    else:
        norm = module(trainable, channels, eps, momentum, affine, stored is False)
    if norm.name != trainable:
        weights = {k: w for k, w in weights.items() if k != "num_batches_tracked"}
    return layer.module(norm, x, role="norm", weights=weights)


@converts("Scale")
def scale(layer: LayerContext, x: Value, factor: Value | None = None) -> Value:
    """A product with a blob or second bottom aligned at `axis`, perhaps with a bias."""
    p = layer.fields.scale_param
    count = p.num_axes
    axis = layer.axis(p.axis, x) if (factor.shape if factor else count) else 0
    if factor is None:
        shape = x.shape[axis:] if count == -1 else x.shape[axis : axis + count]
        if count != -1 and len(shape) != count:
            raise layer.error(
                f"scales {count} axes from axis {axis}, but {x.name!r} is "
                f"{dimensions(x.shape)}."
            )
        weights = {"weight": layer.weight(shape, p.get("filler"), fill=1)}
        if p.bias_term:
            weights["bias"] = layer.weight(shape, p.bias_filler)
        scaling = module("Scale", _shape_argument(shape), axis, p.bias_term)
        return layer.module(scaling, x, role="scale", weights=weights)
    end = axis + len(factor.shape)
    if x.shape[axis:end] != factor.shape:
        raise layer.mismatch(x, factor)
    trailing = (None,) * (len(x.shape) - end) if factor.shape else ()
    aligned = Index(factor, (..., *trailing)) if trailing else factor
    part = "product" if p.bias_term else ""
    product = layer.expression(operator("*", x, aligned), x.shape, "scale", part)
    if not p.bias_term:
        return product
    bias = module("Bias", _shape_argument(factor.shape), axis)
    weights = {"bias": layer.weight(factor.shape, p.bias_filler)}
    return layer.module(bias, product, role="scale", weights=weights)


def _shape_argument(shape: tuple[int, ...]) -> int | tuple[int, ...]:
    return shape[0] if len(shape) == 1 else shape


@converts("LRN")
def lrn(layer: LayerContext, x: Value) -> Value:
    """`nn.LocalResponseNorm` across channels, or the runtime's within one."""
    p = layer.fields.lrn_param
    layer.expect_rank(x, 4)
    if p.local_size % 2 == 0:
        raise layer.error(f"needs an odd local_size, not {p.local_size}.")
    if p.norm_region == "WITHIN_CHANNEL":
        p.ignore("k")
        return layer.module(module("SpatialLRN", p.local_size, p.alpha, p.beta), x)
    norm = module("nn.LocalResponseNorm", p.local_size, p.alpha, p.beta, p.k)
    return layer.module(norm, x)

"""Batch normalisation: stock Caffe's, and what the forks' kinds share with it."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from caffe2torch.compiler.ir.expressions import method
from caffe2torch.compiler.ir.graph import Affine, Module, Value, Weight, module
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import converts
from caffe2torch.dialects.topics import SHARED_NORMS, STOCK
from caffe2torch.formats.arrays import Array, Shape
from caffe2torch.formats.message import Message
from caffe2torch.net.traits import AFFINE
from caffe2torch.net.weights import Slot

# Whether a layer with a phase of its own uses the stored statistics.
USES_STORED = {"test": True, "train": False, None: None}


def _unfreeze(fields: Message) -> None:
    if fields.batch_norm_param.use_global_stats:
        del fields.batch_norm_param.entries["use_global_stats"]


@converts("BatchNorm", traits=replace(AFFINE, unfreeze=_unfreeze))
def batch_norm(layer: LayerContext, x: Value) -> Value:
    """Batch norm, fused with its Scale. `use_global_stats` outlasts `train()`."""
    return summing_norm_top(layer, x, summed_statistics(layer, norm_channels(layer, x)))


def summed_statistics(
    layer: LayerContext, channels: int, without_count: float = 0
) -> dict[str, Weight]:
    """The next three blobs: two sums, and the count that divides them."""
    _settle_sharing(layer)
    mean, variance = layer.weight([channels]), layer.weight([channels])
    count = layer.weight([1])
    factor = np.float32(1 / count.array[0] if count.array[0] else without_count)

    def as_average(sums: Weight) -> Weight:
        def inverse(values: Array, state: Mapping[str, Array]) -> dict[Slot, Array]:
            divisor = state.get("num_batches_tracked", np.float32(1))
            return {sums.slot: values * divisor, count.slot: np.asarray(divisor)}

        return sums.holding(sums.array * factor, inverse)

    return {
        "running_mean": as_average(mean),
        "running_var": as_average(variance),
        "num_batches_tracked": count.reshaped(),
    }


def summing_norm_top(
    layer: LayerContext,
    x: Value,
    weights: Mapping[str, Weight],
    trainable: str = "SummingBatchNorm",
    **more: int,
) -> Value:
    p, stored = layer.fields.batch_norm_param, stated_statistics(layer)
    wanted = p.get("use_global_stats", False)
    if p.update_global_stats and wanted and layer.source.phase == "train":
        trainable, stored = "AdaptingBatchNorm", USES_STORED[layer.pinned_phase]
    eps, momentum = checked_eps(layer, p.eps), round(1 - p.moving_average_fraction, 12)
    return norm_top(layer, x, weights, stored, trainable, eps, momentum, **more)


def stated_statistics(layer: LayerContext) -> bool | None:
    """`norm_top`'s `stored`, for a layer that obeys `use_global_stats`."""
    p = layer.fields.batch_norm_param
    stored: bool = p.get("use_global_stats", layer.source.phase == "test")
    if layer.options.phase == "train":
        # eval() stands for the TEST phase, if that has this very layer.
        by_rule = layer.fields.has("include") or layer.fields.has("exclude")
        return (stored or None) if by_rule or not p.has("use_global_stats") else stored
    return None if stored and not p.has("use_global_stats") else stored


def channel_weight(
    layer: LayerContext,
    usual: Shape,
    filler: Message | None = None,
    fill: float = 0.0,
) -> Weight:
    """The next blob as a vector. Forks save it as (C), or (1, C) and axes of 1."""
    channels, saved = math.prod(usual), layer.saved_blobs[layer.weights_taken :]
    if saved and saved[0].shape in (
        (channels,),
        (1, channels, *[1] * (saved[0].ndim - 2)),
    ):
        usual = saved[0].shape
    return layer.weight(usual, filler, fill).reshaped(channels)


def _settle_sharing(layer: LayerContext) -> None:
    source, saved = layer.source, layer.supply.saved
    # A folder's stand-ins are all alike, so its manifest tells whether they differed.
    differed = SHARED_NORMS in layer.dialect.recorded or saved.is_overwritten(source)
    in_doubt = len(layer.fields.param) == 3 and differed
    if in_doubt and layer.dialect.meaning(SHARED_NORMS, source) != STOCK:
        layer.supply.apart.add(source)


def checked_eps(layer: LayerContext, eps: float) -> float:
    if not eps >= 0:
        raise layer.error(f"needs an eps of 0 or more, not {eps}.")
    return eps or 1e-37  # torch will not train with 0, and this adds nothing


def norm_channels(layer: LayerContext, x: Value) -> int:
    """A vector counts as a batch with one channel."""
    return 1 if len(x.shape) == 1 else x.shape[layer.axis(1, x)]


def norm_top(
    layer: LayerContext,
    x: Value,
    weights: Mapping[str, Weight],
    stored: bool | None,
    trainable: str,
    eps: float,
    momentum: float,
    **more: int,
) -> Value:
    """`stored` pins the choice of statistics; None leaves it to `train()`."""
    channels, affine = norm_channels(layer, x), "weight" in weights
    if stored:
        norm = module("FrozenStatsNorm", channels, eps, affine)
    elif stored is None and layer.options.phase == "test" and len(x.shape) == 4:
        norm = module("nn.BatchNorm2d", channels, eps, momentum, affine)
        if x.shape[2:] == (1, 1):
            norm = module("PooledBatchNorm", **norm.arguments, layer=layer.source.name)
    else:
        norm = module(trainable, channels, eps, momentum, affine, stored is False)
        norm = norm.given(**more)
    if norm.name != trainable:
        weights = {k: w for k, w in weights.items() if k != "num_batches_tracked"}
    if len(x.shape) > 1:
        return add_norm(layer, norm, x, weights)
    column = layer.expression(method(x, "unsqueeze", 1), (*x.shape, 1), "reshape", "2d")
    y = add_norm(layer, norm, column, weights, "norm")
    return layer.expression(method(y, "squeeze", 1), x.shape, "reshape")


def add_norm(
    layer: LayerContext,
    norm: Module,
    x: Value,
    weights: Mapping[str, Weight],
    part: str = "",
) -> Value:
    """Add a norm with stored statistics, whose state has `nn.BatchNorm2d`'s keys."""
    affine, given = None, {name: w.array.astype(float) for name, w in weights.items()}
    if not norm.arguments.get("always_batch"):
        with np.errstate(all="ignore"):
            deviation = np.sqrt(given["running_var"] + norm.arguments["eps"])
            factor = given.get("weight", 1) / deviation
            shift = given.get("bias", 0) - factor * given["running_mean"]
        affine = Affine(np.asarray(factor), np.asarray(shift))
    state = {
        name: replace(weight, is_buffer=name not in ("weight", "bias"))
        for name, weight in weights.items()
    }
    return layer.module(norm, x, role="norm", weights=state, part=part, affine=affine)

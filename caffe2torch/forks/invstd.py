"""The forks of Residual Attention, DGD and early TSN, whose BN saves 1 / deviation."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from caffe2torch.dialects.clues import Files, net_sets
from caffe2torch.dialects.topics import STOCK
from caffe2torch.forks.pspnet import bn_top, bn_weights
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel import unpadded
from caffe2torch.net.layer import Layer
from caffe2torch.plugin import LayerContext, Value, converts, topic

# In standard errors of the mean correlation. Chance reaches 2.5 once in 160 small nets.
CLEAR, SUSPECT = 4, 2.5
LEAST_CORRELATION = 0.15  # trained nets have 0.35 or more
ENOUGH_CHANNELS = 2000


def _correlations(files: Files) -> Iterator[tuple[float, int]]:
    """For each BN behind filters: how its fourth blob follows their size, in logs."""
    for layer in files.by_kind.get("BN", ()):
        maker = files.net.flow.makers.get(layer.bottoms[0]) if layer.bottoms else None
        own, before = files.weights.of(layer), files.weights.of(maker) if maker else []
        if len(own) != 4 or not before:
            continue
        channels, shape = own[3].size, unpadded(before[0].shape)
        if channels < 4 or shape[:1] != (channels,) or before[0].size == channels:
            continue
        filters = before[0].reshape(channels, -1)
        with np.errstate(all="ignore"):
            logs = np.log([own[3].ravel(), np.einsum("ij,ij->i", filters, filters)])
            logs = logs[:, np.isfinite(logs).all(0)]
            if logs.shape[1] >= 4 and np.ptp(logs, axis=1).min() > 1e-3:
                yield np.corrcoef(logs)[0, 1], logs.shape[1]


def _trend(files: Files) -> tuple[float, float]:
    """The mean correlation, and how many standard errors it lies from 0."""
    total, freedom = 0.0, 0
    for correlation, channels in _correlations(files):
        total, freedom = total + correlation * (channels - 1), freedom + channels - 1
        if freedom > ENOUGH_CHANNELS:
            break
    return total / max(freedom, 1), total / max(freedom, 1) ** 0.5


def _follows_filters(
    sign: int, errors: float, layer: Layer, files: Files
) -> str | None:
    """Larger filters give a larger variance, and so a smaller inverse deviation."""
    correlation, distance = files.once(_trend)
    if sign * correlation < LEAST_CORRELATION or sign * distance < errors:
        return None
    way = "grow" if sign > 0 else "shrink"
    return (
        f"and its like have fourth blobs that {way} as their filters grow "
        f"(correlation {correlation:.2f})"
    )


_DOUBTS = [partial(_follows_filters, -1, SUSPECT), net_sets("richness")]

topic(
    "BN",
    "invstd",
    signs=[
        (partial(_follows_filters, -1, CLEAR), "invstd"),
        (partial(_follows_filters, 1, CLEAR), STOCK),
    ],
    hints=[(doubt, "") for doubt in _DOUBTS],
    doubts=_DOUBTS,
    choices=["--dialect invstd: Residual Attention, DGD, early TSN (1 / deviation)"],
)


@converts("BN", meaning="invstd")
def inverse_deviation_bn(layer: LayerContext, x: Value) -> Value:
    """PSPNet's, but its fourth blob is 1 / sqrt(variance + eps)."""
    p, weights = layer.fields.bn_param, bn_weights(layer, x, last_fill=1)
    saved = weights["running_var"]
    if saved.array.min() < 0:
        raise layer.error(
            "has negative numbers in its fourth blob, so that holds no inverse "
            "deviations. Check --dialect, and the caffemodel."
        )
    # Only the batch's statistics need the layer's eps. A large one would cost digits.
    trains = "train" in (layer.options.phase, layer.source.phase) and not p.frozen
    eps = p.eps if trains else min(p.eps, 1e-5)
    variance = np.maximum(saved.array, 1e-19, dtype=np.float64) ** -2 - eps

    def deviations(values: Array) -> Array:
        return np.asarray((values.astype(np.float64) + eps) ** -0.5, np.float32)

    weights["running_var"] = saved.holding(
        variance.astype(np.float32), lambda values, _: {saved.slot: deviations(values)}
    )
    return bn_top(layer, x, weights, "InverseStdBatchNorm", eps)

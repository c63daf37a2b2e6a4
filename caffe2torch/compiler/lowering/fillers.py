"""Caffe's initial weights, seeded by the layer's name so that output is repeatable."""

import math
import zlib
from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from caffe2torch.dialects.decisions import Dialect
from caffe2torch.dialects.topics import STOCK
from caffe2torch.formats.arrays import Array, Shape
from caffe2torch.formats.message import Message
from caffe2torch.net.layer import Layer
from caffe2torch.net.traits import Sliding

FixedFiller = Callable[[Message, Shape], Array]  # a fork's, which draws nothing

_CHUNK = 1 << 20  # NumPy draws doubles, so a large blob is filled in parts


def run_filler(
    layer: Layer, index: int, filler: Message, shape: Shape, dialect: Dialect
) -> Array:
    if filler.type == "constant":  # the commonest, and seeding is slow
        with np.errstate(over="ignore"):
            return np.full(shape, filler.value, np.float32)
    random = np.random.RandomState([zlib.crc32(layer.key.encode()), index])
    count, rows = math.prod(shape), math.prod(shape[:1])
    fan_in, fan_out = count / rows, count / math.prod(shape[1:2])
    fans = {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}
    fan = fans[filler.variance_norm]
    draw: Callable[[int], Array | float]
    match filler.type:
        case "uniform":
            draw = partial(_scaled, random.random, filler.max - filler.min, filler.min)
        case "gaussian":
            draw = partial(_scaled, random.standard_normal, filler.std, filler.mean)
        case "positive_unitball":
            draw = random.random
        case "xavier":
            draw = partial(random.uniform, -math.sqrt(3 / fan), math.sqrt(3 / fan))
        case "msra":
            draw = partial(random.normal, 0, math.sqrt(2 / fan))
        case "bilinear":
            return _bilinear(layer, shape, dialect).astype(np.float32)
        case unknown:
            raise layer.error(
                f"has the unknown filler {unknown!r}. Use constant, uniform, gaussian, "
                "positive_unitball, xavier, msra or bilinear.",
                filler.line,
            )
    values = np.empty(count, np.float32)
    with np.errstate(all="ignore"):  # infinities are refused later
        for part in np.split(values, range(_CHUNK, count, _CHUNK)):
            part[:] = draw(len(part))
            if filler.type == "gaussian" and filler.sparse >= 0:
                part *= random.random(len(part)) < filler.sparse / rows
    if filler.type == "positive_unitball":
        by_row = values.reshape(rows, -1)
        by_row /= by_row.sum(axis=1, keepdims=True)
    return values.reshape(shape)


def _scaled(
    draw: Callable[[int], Array], scale: float, shift: float, count: int
) -> Array:
    return shift + scale * draw(count)


def _bilinear(layer: Layer, shape: Shape, dialect: Dialect) -> Array:
    if len(shape) != 4 or shape[2] != shape[3]:
        raise layer.error("has a bilinear filler, which needs a square 2-D kernel.")
    taps = bilinear_taps(shape[3], dialect.meaning("bilinear filler") == STOCK)
    return np.broadcast_to(np.outer(taps, taps), shape)


def bilinear_taps(size: int, centred: bool = True) -> Array:
    factor = math.ceil(size / 2)
    centre = (size - 1) / 2 if centred else factor - (1 if factor % 2 else 0.5)
    return np.asarray(1 - np.abs(np.arange(size) - centre) / factor)


def fixed_upsampling(layer: Layer, shape: Shape) -> Array | None:
    """Filters that interpolate each channel, if the layer is a frozen upsampling."""
    window, specs = layer.traits.pixels, layer.fields.param
    if not (isinstance(window, Sliding) and window.enlarges and len(shape) > 2):
        return None
    channels = getattr(layer.fields, window.block).get("num_output")
    if not specs or specs[0].lr_mult or channels != shape[0]:
        return None
    filters, rows = np.zeros(shape, np.float32), np.arange(channels)
    filters[rows, rows % shape[1]] = reduce(
        np.multiply.outer, map(bilinear_taps, shape[2:])
    )
    return filters

"""Caffe's initial weights, seeded by the layer's name so that output is repeatable."""

import math
import zlib

import numpy as np

from caffe2torch.dialects import STOCK, Dialect
from caffe2torch.graph import Shape
from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.message import Message
from caffe2torch.reader.net import Layer


def run_filler(
    layer: Layer, index: int, filler: Message, shape: Shape, dialect: Dialect
) -> Array:
    random = np.random.RandomState([zlib.crc32(layer.key.encode()), index])
    count, rows = math.prod(shape), math.prod(shape[:1])
    fan_in, fan_out = count / rows, count / math.prod(shape[1:2])
    fans = {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}
    fan = fans[filler.variance_norm]
    values: Array
    match filler.type:
        case "constant":
            values = np.full(shape, filler.value)
        case "uniform":
            values = filler.min + (filler.max - filler.min) * random.random(shape)
        case "gaussian":
            values = filler.mean + filler.std * random.standard_normal(shape)
            if filler.sparse >= 0:
                values *= random.random(shape) < filler.sparse / rows
        case "positive_unitball":
            values = random.random((rows, count // rows))
            values /= values.sum(axis=1, keepdims=True)
        case "xavier":
            values = random.uniform(-1, 1, shape) * math.sqrt(3 / fan)
        case "msra":
            values = random.normal(0, math.sqrt(2 / fan), shape)
        case "bilinear":
            values = _bilinear(layer, shape, dialect)
        case unknown:
            raise layer.error(
                f"has the unknown filler {unknown!r}. Use constant, uniform, gaussian, "
                "positive_unitball, xavier, msra or bilinear.",
                filler.line,
            )
    return np.asarray(values, np.float32).reshape(shape)


def _bilinear(layer: Layer, shape: Shape, dialect: Dialect) -> Array:
    if len(shape) != 4 or shape[2] != shape[3]:
        raise layer.error("has a bilinear filler, which needs a square 2-D kernel.")
    factor = math.ceil(shape[3] / 2)
    if dialect.meaning("bilinear filler") == STOCK:
        centre = (shape[3] - 1) / 2
    else:
        centre = factor - (1 if factor % 2 else 0.5)
    taps = 1 - np.abs(np.arange(shape[3]) - centre) / factor
    return np.broadcast_to(np.outer(taps, taps), shape)

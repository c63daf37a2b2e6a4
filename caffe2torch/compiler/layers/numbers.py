"""Numeric fields as Caffe holds them, and as a person would write them."""

import math
from typing import Any

import numpy as np

from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.formats.message import Message


def shortest(value: Any) -> Any:
    """A float32 in its fewest digits (0.1 for 0.10000000149); a list as a tuple."""
    if isinstance(value, list):
        return tuple(map(shortest, value))
    if not isinstance(value, float):
        return value
    with np.errstate(over="ignore"):
        return float(str(np.float32(value)))


def positive(layer: LayerContext, fields: Message, name: str) -> Any:
    """A field whose value, or each of whose values, must be finite and above 0."""
    value = shortest(getattr(fields, name))
    if not all(0 < number < math.inf for number in np.ravel(value)):
        raise layer.error(f"needs {name} to be a number above 0.")
    return value

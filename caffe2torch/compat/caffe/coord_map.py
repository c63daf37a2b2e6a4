"""Where one top's pixels lie in another, for nets written with NetSpec.

A map is (axis, a, b): position x in the one is a * x + b in the other, along each axis
after `axis`. `axis` is None while only layers that move nothing have been passed.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from caffe2torch.compat.caffe.net_spec import Function, Top, layers
from caffe2torch.compat.session import SESSION
from caffe2torch.compiler.lowering.plugins import registry_with
from caffe2torch.formats import schema
from caffe2torch.formats.message import Message
from caffe2torch.net.traits import Sliding, traits_of

Map = tuple[int | None, Any, Any]
_IDENTITY: Map = (None, 1, 0)


class UndefinedMapException(Exception):
    """The layer's top has no place in its bottom."""


class AxisMismatchException(Exception):
    """Two maps act on different axes."""


def coord_map(fn: Function) -> Map:
    """From a layer's bottom to its top."""
    fields = Message(schema.descriptor("LayerParameter"))
    fields.add("type", "Convolution" if fn.type_name == "Im2col" else fn.type_name)
    traits = traits_of(fields, registry_with(SESSION.plugins).traits)
    if traits.pixels == "aligned" or fn.type_name in ("Split", "MVN"):
        return _IDENTITY
    if traits.pixels == "cropped":
        given = fn.params.get("crop_param", fn.params)
        return given.get("axis", 2) - 1, 1, -np.array(given.get("offset", 0), ndmin=1)
    if not isinstance(traits.pixels, Sliding):
        raise UndefinedMapException(fn.type_name)
    given = fn.params.get(traits.pixels.block, fn.params)
    if "kernel_size" not in given and "kernel_h" not in given:  # it pools globally
        raise UndefinedMapException(fn.type_name)
    kernel, stride, pad, dilation = (
        _per_axis(given, name, default)
        for name, default in (
            ("kernel_size", 1),
            ("stride", 1),
            ("pad", 0),
            ("dilation", 1),
        )
    )
    axis, centre = given.get("axis", 1), (kernel - 1) * dilation / 2 - pad
    return (
        (axis, stride, centre)
        if traits.pixels.enlarges
        else inverse((axis, stride, centre))
    )


def _per_axis(given: dict[str, Any], name: str, default: int) -> Any:
    sides = [f"{name.removesuffix('_size')}_{side}" for side in "hw"]
    if any(side in given for side in sides):
        return np.array([given.get(side, default) for side in sides])
    return np.array(given.get(name, default), ndmin=1)


def compose(base_map: Map, next_map: Map) -> Map:
    """`next_map`, and then `base_map`."""
    (outer_axis, a, b), (inner_axis, c, d) = base_map, next_map
    axes = {outer_axis, inner_axis} - {None}
    if len(axes) > 1:
        raise AxisMismatchException(f"axes {outer_axis} and {inner_axis}")
    return next(iter(axes), None), a * c, a * d + b


def inverse(coord_map: Map) -> Map:
    axis, a, b = coord_map
    return axis, 1 / a, -b / a


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """The map between two tops, by way of one that both are computed from."""
    sources = dict(_ancestors(top_from))
    for top, onward in _ancestors(top_to):
        if top in sources:
            return compose(onward, inverse(sources[top]))
    raise RuntimeError("No spatial layers connect these two tops.")


def _ancestors(start: Top) -> Iterator[tuple[Top, Map]]:
    """Each top that `start` comes from, nearest first, with its map to `start`."""
    found = {start: _IDENTITY}
    for top in (waiting := [start]):
        yield top, found[top]
        try:
            step = coord_map(top.fn)
        except UndefinedMapException:
            continue
        # A crop's second bottom gives only the size.
        for bottom in top.fn.inputs[: 1 if top.fn.type_name == "Crop" else None]:
            if bottom not in found:
                found[bottom] = compose(found[top], step)
                waiting.append(bottom)


def crop(top_from: Top, top_to: Top) -> Any:
    """A Crop layer that cuts `top_from` to the size and the place of `top_to`."""
    axis, a, b = coord_map_from_to(top_from, top_to)
    offsets = -np.array(b, ndmin=1)
    if np.any(a != 1) or np.any(offsets < 0) or np.any(offsets % 1):
        raise AssertionError(  # pycaffe's own type for this
            f"A crop needs a scale of 1 and whole offsets of 0 or more, not {a} and "
            f"{offsets}."
        )
    fields = {
        "axis": 2 if axis is None else axis + 1,
        "offset": list(map(int, offsets)),
    }
    return layers.Crop(top_from, top_to, crop_param=fields)

"""Kernel, stride and pad: Caffe's two spellings of them, and torch's."""

from collections.abc import Sequence
from typing import NamedTuple

from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.formats.arrays import Shape
from caffe2torch.formats.message import Message


class Window(NamedTuple):
    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape

    @property
    def least_size(self) -> Shape:
        """The smallest map that holds one whole window, once it is padded."""
        return tuple(d * (k - 1) + 1 - 2 * p for k, _, p, d in zip(*self, strict=True))

    def positions(self, size: Shape) -> Shape:
        axes = zip(size, self.least_size, self.stride, strict=True)
        return tuple((n - least) // stride + 1 for n, least, stride in axes)

    def spread(self, size: Shape) -> Shape:
        axes = zip(size, self.least_size, self.stride, strict=True)
        return tuple((n - 1) * stride + least for n, least, stride in axes)


def spellings(name: str) -> tuple[str, str, str]:
    """`kernel_size`, `kernel_h` and `kernel_w`."""
    stem = name.removesuffix("_size")
    return name, f"{stem}_h", f"{stem}_w"


def is_given(fields: Message, name: str) -> bool:
    return any(map(fields.has, spellings(name)))


def per_axis(
    layer: LayerContext, fields: Message, name: str, axes: int, default: int | None
) -> Shape:
    """A field such as `stride` for each spatial axis, or its `_h` and `_w` forms."""
    _, height, width = spellings(name)
    values = fields.all(name)
    pair = [fields.get(height), fields.get(width)]
    if pair != [None, None]:
        if not (fields.field(height) and fields.field(width)):
            raise layer.error(f"has no {height} or {width}. Give {name} for each axis.")
        if values or axes != 2:
            raise layer.error(
                f"sets {height} or {width}, which needs a 2-D map and no {name}."
            )
        values = [value or 0 for value in pair]
    if not values:
        if default is None and axes:
            raise layer.error(f"needs a {name}.")
        values = [default]
    if len(values) not in (1, axes):
        raise layer.error(f"gives {name} {len(values)} times, for {axes} spatial axes.")
    if default != 0 and 0 in values:
        raise layer.error(f"needs {name} to be 1 or more on every axis.")
    return tuple(values * (axes // len(values)))


def paired(
    layer: LayerContext, fields: Message, name: str, default: int | None, axes: int = 2
) -> Shape:
    """The same for a layer that takes `_h` and `_w` only together."""
    _, height, width = spellings(name)
    if fields.has(height) != fields.has(width):
        raise layer.error(f"needs both {height} and {width}, or else {name}.")
    return per_axis(layer, fields, name, axes, default)


def compact(values: Sequence[int]) -> int | Shape:
    """One number where all axes agree, as a person would write it."""
    return values[0] if len(set(values)) == 1 else tuple(values)

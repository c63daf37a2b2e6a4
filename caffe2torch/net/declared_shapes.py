"""What an Input layer or a data layer itself says of the shapes of its tops."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Shape
from caffe2torch.formats.caffemodel import LEGACY_AXES
from caffe2torch.formats.means import read_mean
from caffe2torch.formats.message import Message
from caffe2torch.net.layer import Layer
from caffe2torch.net.net import Net


class Hint(NamedTuple):
    """A top's likely shape, with 0 for each size that the layer does not give."""

    shape: Shape
    firm: bool  # the sizes that are not 0 are certain, and so is their number

    @property
    def is_complete(self) -> bool:
        return self.firm and 0 not in self.shape


def stated_shapes(layer: Layer) -> list[Shape]:
    """One shape a top, where the layer spells them out; else none."""
    p = layer.fields.get("input_param") or layer.fields.dummy_data_param
    shapes = [tuple(shape.dim) for shape in p.shape] or list(layer.traits.shapes)
    if columns := [p.all(axis) for axis in LEGACY_AXES if p.has(axis)]:
        count = len(layer.tops)
        if shapes or len(columns) < 4 or any(len(c) not in (1, count) for c in columns):
            raise layer.error(
                "needs `shape`, or else num, channels, height and width: each once, or "
                "once for every top."
            )
        shapes = [tuple(c[index % len(c)] for c in columns) for index in range(count)]
    if len(shapes) not in (0, 1, len(layer.tops)):
        raise layer.error(f"gives {len(shapes)} shapes for {len(layer.tops)} tops.")
    return shapes * len(layer.tops) if len(shapes) == 1 else shapes


def hints(layer: Layer) -> list[Hint]:
    """One hint a top."""
    if shapes := stated_shapes(layer):
        return [Hint(shape, firm=True) for shape in shapes]
    image = _image(layer)
    batch = image[0]
    label = (
        (batch,) if layer.traits.tops.get(1) == "classes" else (batch, 1, *image[2:])
    )
    # Prepared arrays may have any number of axes, unless the layer gives their size.
    first = Hint(image, layer.traits.data in ("records", "images") or any(image[1:]))
    # A fork may size a further top by its name, as in `mask_crop_size`.
    sides = (_size(layer, f"{top.name}_crop_size") for top in layer.tops[1:])
    others = ((batch, 1, side, side) if side else label for side in sides)
    return [first, *(Hint(shape, firm=False) for shape in others)][: len(layer.tops)]


def _given(layer: Layer, name: str) -> Any:
    """A field's value, in whichever of the layer's blocks holds it."""
    return next((b.get(name) for b in _blocks(layer.fields) if b.has(name)), None)


def _size(layer: Layer, *names: str) -> int:
    sizes = (_given(layer, name) for name in names)
    return next((n for n in sizes if isinstance(n, int) and n > 0), 0)


def _image(layer: Layer) -> Shape:
    given, size = partial(_given, layer), partial(_size, layer)
    mean = _mean_shape(layer, given("mean_file"))
    means = len(layer.fields.transform_param.mean_value)
    channels = size("channels") or mean[0] or (means if means > 1 else 0)
    if given("force_gray") or given("is_color") is False:
        channels = 1
    elif given("force_color") or layer.traits.data == "images":
        channels = channels or 3
    height = size("crop_size", "crop_height", "new_height", "height") or mean[1]
    width = size("crop_size", "crop_width", "new_width", "width") or mean[2]
    frames = [size("new_length")] if size("new_length") else []
    if size("num_segments") or given("modality"):  # TSN stacks its frames as channels
        planes = 3 if given("modality") == "RGB" else 2
        channels = planes * (size("new_length") or 1) * (size("num_segments") or 1)
        frames = []
    return (size("batch_size"), channels, *frames, height, width)


def _blocks(message: Message) -> Iterator[Message]:
    for name, entries in message.entries.items():
        if name.endswith("_param") and isinstance(entries[0].value, Message):
            yield entries[0].value
            yield from _blocks(entries[0].value)


def _mean_shape(layer: Layer, path: object) -> Shape:
    """The channels, height and width of the mean image, if its file is at hand."""
    if isinstance(path, str):
        with suppress(ConversionError):
            return (*np.shape(read_mean(layer.open(path))), 0, 0)[:3]
    return (0, 0, 0)


def declared_inputs(net: Net) -> dict[str, Shape]:
    """The shapes of the inputs that the prototxt gives in full."""
    shapes = {}
    for layer in (layer for layer in net.layers if layer.is_input):
        with suppress(ConversionError):
            for top, hint in zip(layer.tops, hints(layer), strict=True):
                if hint.is_complete:
                    shapes[top.name] = hint.shape
    return shapes

"""The layers' names, types and blobs in a caffemodel.

Nothing else is read, because forks reuse field numbers: 143 is Input's parameters in
stock Caffe and Interp's in PSPNet. Arrays are views of the mapped file.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from caffe2torch.errors import ConversionError
from caffe2torch.reader import schema, wire
from caffe2torch.reader.files import SourceFile
from caffe2torch.reader.prototxt import decode

Array = NDArray[Any]
MAX_AXES = 32


@dataclass
class SavedLayer:
    name: str = ""
    type: str = ""
    blobs: list[Array] = field(default_factory=list)


def _names_by_number(message: str) -> dict[int, str]:
    return {field.number: field.name for field in schema.descriptor(message).fields}


_NET = _names_by_number("NetParameter")
_LAYER = _names_by_number("LayerParameter")
_BLOB = _names_by_number("BlobProto")
_LEGACY_AXES = ("num", "channels", "height", "width")


def read_caffemodel(file: SourceFile) -> list[SavedLayer]:
    layers: list[SavedLayer] = []
    try:
        for number, kind, data in wire.fields(file.data):
            if kind == wire.SIZED and _NET.get(number) == "layer":
                layers.append(_layer(data))
    except wire.WireError as error:
        if not layers:
            raise ConversionError(
                f"{file} is not a caffemodel, or is cut short in its first layer. "
                "Check the path, or download it again."
            ) from None
        fault = "truncated" if isinstance(error, wire.Truncated) else "damaged"
        raise ConversionError(
            f"{file} is {fault}: its last whole layer is {layers[-1].name!r}. "
            "Download or copy it again."
        ) from None
    return layers


def _layer(message: memoryview) -> SavedLayer:
    layer = SavedLayer()
    for number, kind, data in wire.fields(message):
        name = _LAYER.get(number) if kind == wire.SIZED else None
        if name == "blobs":
            layer.blobs.append(read_blob(data))
        elif name in ("name", "type"):
            setattr(layer, name, decode(data))
    return layer


def read_blob(message: memoryview) -> Array:
    """The values of a BlobProto, in its shape."""
    shape: list[int] = []
    legacy: dict[str, int] = {}
    chunks: list[memoryview] = []
    for number, kind, data in wire.fields(message):
        name = _BLOB.get(number)
        if name == "data":
            chunks.append(data)
        elif name == "shape" and kind == wire.SIZED:
            shape = [n for _, _, dims in wire.fields(data) for n in wire.varints(dims)]
        elif name in _LEGACY_AXES:
            legacy[name] = wire.varint(data)[0]
    if legacy:
        shape = [legacy.get(axis, 0) for axis in _LEGACY_AXES]
    raw = chunks[0] if len(chunks) == 1 else b"".join(chunks)
    if len(shape) > MAX_AXES or len(raw) != 4 * math.prod(shape) or not raw:
        raise wire.WireError
    return np.frombuffer(raw, "<f4").reshape(shape)

"""The layers' names, types and blobs in a caffemodel.

Nothing else is read, because forks reuse field numbers: 143 is Input's parameters in
stock Caffe and Interp's in PSPNet. Arrays are views of the mapped file.
"""

import math
from dataclasses import dataclass, field
from itertools import dropwhile, islice

import numpy as np

from caffe2torch.errors import ConversionError
from caffe2torch.formats import schema, wire
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.files import SourceFile
from caffe2torch.formats.prototxt import decode

MAX_AXES = 32
MAX_LAYERS = 50_000
LEGACY_AXES = ("num", "channels", "height", "width")


@dataclass
class SavedLayer:
    name: str = ""
    type: str = ""  # empty in V1 files, whose type numbers differ between forks
    blobs: list[Array] = field(default_factory=list)
    positions: list[int] | None = None  # of the blobs, where the file skips some
    raw: bool = False  # its blobs are in NVCaffe's format
    damaged: bool = False  # a blob's values do not fill its shape
    key: str = ""  # a folder's layers have one, which tells those of one name apart


class BadBlob(wire.WireError):
    """A blob's values do not fill its shape."""


def _names_by_number(message: str) -> dict[int, str]:
    return {field.number: field.name for field in schema.descriptor(message).fields}


_BLOB = _names_by_number("BlobProto")
_V0_LAYER = _names_by_number("V0LayerParameter")
_NET = _names_by_number("NetParameter")
_LAYER_FORMATS = {
    "layer": _names_by_number("LayerParameter"),
    "layers": _names_by_number("V1LayerParameter"),
}
_VALUE_TYPES = {"double_data": "<f8", "data": "<f4"}  # in Caffe's order of preference
_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2", 3: "<i4", 4: "<u4"}


def read_caffemodel(file: SourceFile) -> list[SavedLayer]:
    layers: list[SavedLayer] = []
    try:
        for number, kind, data in wire.fields(file.data):
            names = _LAYER_FORMATS.get(_NET.get(number, ""))
            if names and kind == wire.SIZED:
                layers.append(_layer(data, names))
                check_layer_count(len(layers), file)
    except wire.WireError as error:
        fault = "truncated" if isinstance(error, wire.Truncated) else "damaged"
        if not layers:
            raise ConversionError(
                f"{file} is {fault} in its first layer. Download or copy it again."
            ) from None
        raise ConversionError(
            f"{file} is {fault}: its last whole layer is {layers[-1].name!r}. "
            "Download or copy it again."
        ) from None
    return layers


def check_layer_count(count: int, file: SourceFile) -> None:
    if count > MAX_LAYERS:
        raise ConversionError(
            f"{file} has more than {MAX_LAYERS:,} layers, the limit. Convert the net "
            "in parts."
        )


def _layer(message: memoryview, names: dict[int, str]) -> SavedLayer:
    layer = SavedLayer()
    for number, kind, data in wire.fields(message):
        name = names.get(number) if kind == wire.SIZED else None
        if name == "layer":
            return _layer(data, _V0_LAYER)
        if name in ("name", "type"):
            setattr(layer, name, decode(data))
        elif name == "blobs":
            try:
                blob, raw = _blob(data)
            except BadBlob:  # Caffe minds only if the net has this layer
                layer.damaged = True
            else:
                layer.blobs.append(blob)
                layer.raw |= raw
    return layer


def read_blob(message: memoryview) -> Array:
    """The values of a BlobProto, in its shape and in the precision of the file."""
    return _blob(message)[0]


def _blob(message: memoryview) -> tuple[Array, bool]:
    shape: list[int] = []
    numbers: dict[str, int] = {}
    runs: dict[str, list[Array]] = {}
    raw, at = None, 0
    while at < len(message):
        number, kind, start, end = wire.field_at(message, at)
        name, data = _BLOB.get(number, ""), message[start:end]
        if kind in (wire.FIXED32, wire.FIXED64):
            values = _unpacked(message[at:], start - at, len(data))
            end = at + len(values) * (end - at)
            runs.setdefault(name, []).append(values)
        elif kind == wire.VARINT:
            numbers[name] = wire.varint(data)[0]
        elif name in _VALUE_TYPES and len(data):
            runs.setdefault(name, []).append(_packed(data, _VALUE_TYPES[name]))
        elif name == "raw_data":
            raw = data
        elif name == "shape":
            sizes = (n for _, _, dims in wire.fields(data) for n in wire.varints(dims))
            shape = list(islice(sizes, MAX_AXES + 1))
        at = end
    if numbers.keys() & LEGACY_AXES:
        shape = [numbers.get(axis, 0) for axis in LEGACY_AXES]
    for name in filter(runs.get, _VALUE_TYPES):
        several = len(runs[name]) > 1
        values = np.concatenate(runs[name]) if several else runs[name][0]
        return shaped(values, shape), False
    if raw is None or numbers.get("raw_data_type") not in _RAW_TYPES:
        raise BadBlob
    return shaped(_packed(raw, _RAW_TYPES[numbers["raw_data_type"]]), shape), True


def shaped(values: Array, shape: list[int]) -> Array:
    fits = len(shape) <= MAX_AXES and min(shape, default=1) > 0
    if not fits or values.size != math.prod(shape):
        raise BadBlob
    return values.reshape(shape)


def unpadded(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Old files pad every blob to four axes, with 1s at the front."""
    return tuple(dropwhile((1).__eq__, shape))


def _packed(data: memoryview, dtype: str) -> Array:
    if len(data) % np.dtype(dtype).itemsize:
        raise BadBlob
    return np.frombuffer(data, dtype)


def _unpacked(data: memoryview, tag_size: int, size: int) -> Array:
    """The run of floats at the start of `data` that each follow the same tag."""
    step = tag_size + size
    tags = np.frombuffer(data, np.uint8, len(data) // step * step)[::step]
    count = 1
    while tag_size == 1 and count < len(tags):
        # Doubling windows keep both a short run and a long one cheap.
        same = tags[count : count + min(count, 1 << 20)] == tags[0]
        if not same.all():
            count += int(same.argmin())
            break
        count += len(same)
    return np.ndarray(count, f"<f{size}", data, tag_size, (step,))

"""Layers' names, types and blobs, as a caffemodel."""

import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from caffe2torch.formats.arrays import Array, Shape
from caffe2torch.formats.caffemodel import LEGACY_AXES, SavedLayer
from caffe2torch.formats.schema import message_class

_DATA = b"\x2a"  # the tag of a blob's values
# The tags of a layer and of its blobs: in the current format, and in V1.
_TAGS = {False: (b"\xa2\x06", b"\x3a"), True: (b"\x12", b"\x32")}


def write_layers(
    layers: Iterable[SavedLayer], path: Path, legacy: bool = False
) -> None:
    """With `legacy` it is in the V1 format, which the oldest forks read too."""
    layer_tag, blobs_tag = _TAGS[legacy]
    with path.open("wb") as file:
        for layer in layers:
            head = message_class("LayerParameter")(name=layer.name, type=layer.type)
            if legacy:  # forks number V1 types differently, and Caffe loads by name
                head = message_class("V1LayerParameter")(name=layer.name)
            parts = [head.SerializeToString()]
            for blob in layer.blobs:
                parts += blob_field(blobs_tag, blob, legacy)
            file.writelines(_field(layer_tag, parts))


def blob_field(tag: bytes, blob: Array, legacy: bool = False) -> list[bytes]:
    values = _field(_DATA, [np.asarray(blob, "<f4").tobytes()])
    return _field(tag, [_shape(blob.shape, legacy), *values])


def _shape(shape: Shape, legacy: bool) -> bytes:
    """Caffe overlooks leading axes of 1 only in the four fields that it had first."""
    sizes: dict[str, Any] = {"shape": {"dim": shape}}
    if len(shape) == 4 or (len(shape) < 4 and (legacy or math.prod(shape) == 1)):
        sizes = dict(zip(LEGACY_AXES, (1, 1, 1, 1, *shape)[-4:], strict=True))
    return bytes(message_class("BlobProto")(**sizes).SerializeToString())


def _field(tag: bytes, parts: list[bytes]) -> list[bytes]:
    """Protobuf itself would take the floats one by one."""
    size, digits = sum(map(len, parts)), bytearray()
    while size > 127:
        digits.append(size & 127 | 128)
        size >>= 7
    return [tag + digits + bytes([size]), *parts]

"""Layers' names, types and blobs, as a caffemodel."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from caffe2torch.formats.caffemodel import SavedLayer
from caffe2torch.formats.schema import message_class

_LAYER, _BLOBS, _DATA = b"\xa2\x06", b"\x3a", b"\x2a"  # the tags of those fields


def write_layers(layers: Iterable[SavedLayer], path: Path) -> None:
    with path.open("wb") as file:
        for layer in layers:
            head = message_class("LayerParameter")(name=layer.name, type=layer.type)
            parts = [head.SerializeToString()]
            for blob in layer.blobs:
                shape = message_class("BlobProto")(shape={"dim": blob.shape})
                values = _field(_DATA, [np.asarray(blob, "<f4").tobytes()])
                parts += _field(_BLOBS, [shape.SerializeToString(), *values])
            file.writelines(_field(_LAYER, parts))


def _field(tag: bytes, parts: list[bytes]) -> list[bytes]:
    """Protobuf itself would take the floats one by one."""
    size, digits = sum(map(len, parts)), bytearray()
    while size > 127:
        digits.append(size & 127 | 128)
        size >>= 7
    return [tag + digits + bytes([size]), *parts]

"""Trained weights as a caffemodel, which the net's other prototxts can use."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from caffe2torch.dialects import STOCK
from caffe2torch.pipeline import Conversion
from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.schema import message_class
from caffe2torch.reader.weights import Slot

_LAYER, _BLOBS, _DATA = b"\xa2\x06", b"\x3a", b"\x2a"  # the tags of those fields


def write_caffemodel(
    conversion: Conversion, state: Mapping[str, Array], path: Path
) -> None:
    """Write nothing if some trained weight has no way back to Caffe's layout."""
    trained = _trained_blobs(conversion, state)
    if trained is None:
        return
    with path.open("wb") as file:
        for layer in conversion.tree.graph.tops:
            head = message_class("LayerParameter")(name=layer.name, type=layer.type)
            parts = [head.SerializeToString()]
            for index, blob in enumerate(conversion.weights.of(layer)):
                blob = np.asarray(
                    trained.get(conversion.weights.slot(layer, index), blob), "<f4"
                )
                shape = message_class("BlobProto")(shape={"dim": blob.shape})
                values = _field(_DATA, [blob.tobytes()])
                parts += _field(_BLOBS, [shape.SerializeToString(), *values])
            file.writelines(_field(_LAYER, parts) if len(parts) > 1 else [])


def _field(tag: bytes, parts: list[bytes]) -> list[bytes]:
    """Protobuf itself would take the floats one by one."""
    size, digits = sum(map(len, parts)), bytearray()
    while size > 127:
        digits.append(size & 127 | 128)
        size >>= 7
    return [tag + digits + bytes([size]), *parts]


def _trained_blobs(
    conversion: Conversion, state: Mapping[str, Array]
) -> dict[Slot, Array] | None:
    saved, weights = conversion.weights.blobs, conversion.tree.weights
    changed = {
        w.layer for k, w in weights.items() if not np.array_equal(w.array, state[k])
    }
    blobs: dict[Slot, Array] = {}
    for key, weight in weights.items():
        if weight.layer not in changed or weight.slot not in saved:
            continue
        layer, original = weight.layer, saved[weight.slot]
        module, _, name = key.rpartition(".")
        holds_sums = (
            layer.type == "BatchNorm"
            and conversion.dialect.meaning(layer.type, layer) == STOCK
        )
        if holds_sums and name.startswith("running_"):
            count = state.get(f"{module}.num_batches_tracked", np.float32(1))
            blobs[weight.slot] = (state[key] * count).reshape(original.shape)
            blobs[conversion.weights.slot(layer, 2)] = np.reshape(count, 1)
        elif np.array_equal(_as_stored(weight.array, weight.array), original.ravel()):
            blobs[weight.slot] = _as_stored(state[key], weight.array).reshape(
                original.shape
            )
        else:
            return None
    return blobs


def _as_stored(array: Array, view: Array) -> Array:
    """The values in the order in which memory holds those of a transposed view."""
    order = np.argsort([-stride for stride in view.strides], kind="stable")
    return array.transpose(order).ravel()

"""The net that a caffemodel carries: the one that was trained, as Caffe set it up.

In a binary file fields have numbers, which forks reuse. A field whose meaning is in
doubt is kept as unknown, and a layer that has one cannot be converted.
"""

import struct
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from caffe2torch.errors import ConversionError
from caffe2torch.formats import schema, wire
from caffe2torch.formats.files import SourceFile
from caffe2torch.formats.fork_fields import FIRST_FORK_NUMBER
from caffe2torch.formats.message import Message
from caffe2torch.formats.prototxt import MAX_VALUES, decode
from caffe2torch.net.layer import Layer

_FIRST_CONTESTED = 131  # from here on, forks number a layer's blocks as they please
_CONTESTED = {
    "ConvolutionParameter": ("axis", "force_nd_im2col"),  # or filter_stride, hole
    "InnerProductParameter": ("transpose",),  # or normalize
    "PoolingParameter": ("round_mode",),  # or ceil_mode, its opposite
}
_BLOCK_OF = {"lstm": "recurrent", "rnn": "recurrent"}
# The PSPNet fork's two layers: the block's number, and its fields from number 1.
_FORK_BLOCKS = {
    "BN": (152, "slope_filler bias_filler momentum eps frozen engine"),
    "Interp": (143, "height width zoom_factor shrink_factor pad_beg pad_end"),
}
_GIVE_PROTOTXT = "Give its prototxt as the first argument, and this file as the second."


def read_embedded_net(file: SourceFile) -> Message:
    try:
        root = _Decoder().message(file.data, schema.descriptor("NetParameter"))
    except wire.WireError:
        raise ConversionError(f"{file} has a damaged net. {_GIVE_PROTOTXT}") from None
    root.entries = {name: e for name, e in root.entries.items() if root.field(name)}
    name = "layers" if root.has("layers") else "layer"
    layers = root.all(name)
    if not any(layer.has("top") for layer in layers):
        raise ConversionError(f"{file} holds weights, but no net. {_GIVE_PROTOTXT}")
    # Caffe stamps each layer with the net's phase. Only the others were the author's.
    phases = Counter(layer.get("phase") for layer in layers)
    for layer in layers:
        if layer.get("phase") == phases.most_common(1)[0][0]:
            layer.entries.pop("phase", None)
    root.entries[name] = []
    for layer in _without_splits(layers):
        root.add(name, layer)
    return root


def check_understood(layers: list[Layer]) -> None:
    for layer in layers:
        for _, name in () if layer.is_input else layer.fields.unknown_fields():
            raise layer.error(
                f"has {name}, which means different things in Caffe's forks, so the "
                f"caffemodel cannot be converted alone. {_GIVE_PROTOTXT}"
            )


def _without_splits(layers: list[Message]) -> Iterator[Message]:
    """Drop the Split layers that Caffe adds wherever a blob is read twice."""
    source: dict[str, str] = {}
    for layer in layers:
        bottoms = layer.entries.get("bottom", [])
        bottoms[:] = [e._replace(value=source.get(e.value, e.value)) for e in bottoms]
        is_split = layer.type.lower() == "split" and len(bottoms) == 1
        if is_split and layer.name.endswith("_split") and not any(layer.loss_weight):
            source.update(dict.fromkeys(layer.top, layer.bottom[0]))
        else:
            yield layer


class _Decoder:
    def __init__(self) -> None:
        self.room = MAX_VALUES

    def message(self, data: memoryview, descriptor: Any, order: str = "") -> Message:
        message = Message(descriptor)
        for number, kind, value in wire.fields(data):
            field, inner_order = _field(message, number, order)
            if field and field.name == "blobs":
                continue
            try:
                if field is None:
                    raise LookupError(number)
                if kind == wire.SIZED and field.message_type:
                    values = [self.message(value, field.message_type, inner_order)]
                else:
                    values = self.scalars(value, kind, field)
            except (LookupError, wire.WireError, struct.error):
                message.add(f"field number {number}", None)
            else:
                for one in values:
                    message.add(field.name, one)
            self.room -= 1
            if self.room < 0:
                raise wire.WireError
        if descriptor.name == "V1LayerParameter":
            _settle_v1_type(message)
        return message

    def scalars(self, data: memoryview, kind: int, field: Any) -> list[Any]:
        if field.message_type or len(data) > MAX_VALUES:
            raise wire.WireError
        if field.type == field.TYPE_STRING and kind == wire.SIZED:
            return [decode(data)]
        packed = kind == wire.SIZED and schema.is_repeated(field)
        self.room -= len(data) if packed else 0
        if field.type == field.TYPE_FLOAT and (packed or kind == wire.FIXED32):
            floats = struct.iter_unpack("<f", data)
            return [float(str(np.float32(one))) for (one,) in floats]  # 0.9, as typed
        is_whole = field.type not in (field.TYPE_FLOAT, field.TYPE_STRING)
        if not is_whole or not (packed or kind == wire.VARINT):
            raise wire.WireError
        numbers = [(n + 2**63) % 2**64 - 2**63 for n in wire.varints(data)]
        if field.type == field.TYPE_BOOL:
            return [{0: False, 1: True}[n] for n in numbers]
        if any(n not in schema.integers(field) for n in numbers):
            raise wire.WireError
        if field.enum_type:
            return [field.enum_type.values_by_number[n].name for n in numbers]
        return numbers


def _field(message: Message, number: int, order: str) -> tuple[Any, str]:
    """The field that a number surely means, and its own fields' order if a fork's."""
    descriptor = message.descriptor
    if order:
        return message.field(dict(enumerate(order.split(), 1)).get(number, "")), ""
    field = descriptor.fields_by_number.get(min(number, FIRST_FORK_NUMBER - 1))
    if descriptor.name == "LayerParameter" and number >= _FIRST_CONTESTED:
        kind = message.type.lower()  # writers put the type first
        fork_number, inner_order = _FORK_BLOCKS.get(message.type, (0, ""))
        if number == fork_number:
            return message.field(f"{kind}_param"), inner_order
        if field and field.name.replace("_", "") != f"{_BLOCK_OF.get(kind, kind)}param":
            return None, ""
    contested = field and field.name in _CONTESTED.get(descriptor.name, ())
    return None if contested else field, ""


def _settle_v1_type(layer: Message) -> None:
    """Forks gave the next V1 type numbers, and DeepLab field 18, other meanings."""
    if (
        not layer.has("bottom")
        and layer.type != "DUMMY_DATA"
        and not layer.has("layer")
    ):
        if not layer.type.endswith("DATA"):
            layer.add("type", "DATA")
    elif layer.convolution_param.has("dilation"):
        layer.add("field number 18", None)
    elif layer.type == "DECONVOLUTION" and not layer.has("convolution_param"):
        layer.add("type number 39", None)

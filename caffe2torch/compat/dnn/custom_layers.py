"""Layer types that a script computes itself, after `cv2.dnn_registerLayer`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from caffe2torch.compat.engine.steps import Step
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.message import Message
from caffe2torch.net.layer import Layer

REGISTERED: dict[str, list[type]] = {}  # by layer type; the last one counts


def registerLayer(type: str, layer_class: type) -> None:
    REGISTERED.setdefault(type, []).append(layer_class)


def unregisterLayer(type: str) -> None:
    del REGISTERED.get(type, [])[-1:]


class CustomStep(Step):
    def __init__(self, source: Layer, blobs: Sequence[Array]) -> None:
        super().__init__(source.name, source.type, source)
        made = REGISTERED[source.type][-1]
        self.custom = made(dict(_parameters(source.fields)), list(map(np.array, blobs)))

    def reshape(self) -> None:
        shapes = [list(blob.shape) for blob in self.bottoms]
        if hasattr(self.custom, "getMemoryShapes"):
            shapes = self.custom.getMemoryShapes(shapes)
        for top, shape in zip(self.tops, shapes, strict=False):
            top.reshape(*shape)

    def forward(self) -> None:
        inputs = [blob.values.peek().copy() for blob in self.bottoms]
        self.reshape()
        for top, array in zip(self.tops, self.custom.forward(inputs), strict=True):
            top.values.write(np.reshape(array, top.shape))


def _parameters(fields: Message, is_inner: bool = False) -> Iterator[tuple[str, Any]]:
    """As OpenCV gives them: the fields of all of a layer's blocks, side by side."""
    for name in fields.entries:
        values = fields.all(name)
        if isinstance(values[0], Message):
            if is_inner or name.endswith("_param"):
                yield from _parameters(values[0], is_inner=True)
        elif is_inner:
            yield name, values[0] if len(values) == 1 else tuple(values)

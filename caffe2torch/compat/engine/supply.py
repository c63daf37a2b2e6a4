"""Where the converters of a running net get their weights."""

from dataclasses import replace

import numpy as np

from caffe2torch.compat.session import SESSION
from caffe2torch.compiler.ir.graph import Weight
from caffe2torch.compiler.lowering.blobs import BlobSupply, check_size
from caffe2torch.compiler.lowering.fillers import run_filler
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.dialects.decisions import Dialect
from caffe2torch.formats.arrays import Array, Shape
from caffe2torch.formats.message import Message
from caffe2torch.net.layer import Layer


def drawn(
    layer: Layer, index: int, filler: Message, shape: Shape, dialect: Dialect
) -> Array:
    """New values on every call. In a conversion, the layer's key is the seed."""
    reseeded = replace(layer, key=str(SESSION.next_seed()))
    return run_filler(reseeded, index, filler, shape, dialect)


class LiveSupply(BlobSupply):
    """Notes the shape in which a layer takes each blob, which files may pad."""

    def __init__(self, sources: Sources) -> None:
        super().__init__(sources, sources.weights, init_missing=True)
        self.taken: dict[Layer, dict[int, Weight]] = {}

    def take(
        self,
        layer: Layer,
        index: int,
        shape: Shape,
        filler: Message | None,
        fill: float,
    ) -> Weight:
        slot = self.slot(layer, index)
        is_fixed = filler and filler.type in ("bilinear", *self.fillers)
        if slot not in self.blobs and not is_fixed:
            check_size(layer, "a blob", shape)
            self.missing[layer] = None
            self.blobs[slot] = (
                drawn(layer, index, filler, shape, self.dialect)
                if filler
                else np.full(shape, fill, np.float32)
            )
        weight = super().take(layer, index, shape, filler, fill)
        self.taken.setdefault(layer, {})[index] = weight
        return weight

"""Hands each layer its blobs, and accounts for those that are missing or do not fit."""

import math
from itertools import dropwhile

import numpy as np

from caffe2torch.dialects import Dialect
from caffe2torch.errors import ConversionError, dimensions, listing
from caffe2torch.graph import Shape, Weight
from caffe2torch.layers.fillers import run_filler
from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.layer import Layer, LayerError
from caffe2torch.reader.message import Message
from caffe2torch.reader.weights import SavedWeights, slot

MAX_VALUES = 2**31 - 1  # in one blob; Caffe's own limit


class BlobMismatch(LayerError):
    """A saved blob has another shape than its layer needs."""

    def __init__(self, message: str, layer: Layer, needed: Shape, found: Shape) -> None:
        super().__init__(message, layer)
        self.needed, self.found = needed, found


class BlobSupply:
    def __init__(
        self, saved: SavedWeights, dialect: Dialect, init_missing: bool
    ) -> None:
        self.saved = saved
        self.dialect = dialect
        self.init_missing = init_missing
        self.missing: dict[Layer, None] = {}  # an ordered set

    def take(
        self,
        layer: Layer,
        index: int,
        shape: Shape,
        filler: Message | None,
        fill: float,
    ) -> Weight:
        if not 0 < math.prod(shape) <= MAX_VALUES:
            raise layer.error(
                f"would have a blob of {dimensions(shape)}. A blob holds from 1 to "
                f"{MAX_VALUES} values: check the layer's sizes."
            )
        key = slot(layer, index)
        array = self.saved.blobs.get(key)
        if array is None:
            self.missing[layer] = None
            array = np.broadcast_to(np.float32(fill), shape)
            if filler is not None and self.init_missing:
                array = run_filler(layer, index, filler, shape, self.dialect)
            # Layers that share the blob, and the reference, must see the same values.
            self.saved.blobs[key] = array
        self._check_shape(layer, index, array, shape)
        specs = layer.fields.param[index : index + 1]
        multipliers = [m for spec in specs for m in (spec.lr_mult, spec.decay_mult)]
        return Weight(array.reshape(shape), layer, key, *multipliers)

    def _check_shape(
        self, layer: Layer, index: int, array: Array, shape: Shape
    ) -> None:
        # Old files pad every blob to four axes, with 1s at the front.
        found, needed = (list(dropwhile((1).__eq__, s)) for s in (array.shape, shape))
        if found != needed:
            error = layer.error(
                f"needs blob {index} to be {dimensions(shape)}, but it is "
                f"{dimensions(array.shape)} in {self.saved.file}. Use the prototxt "
                "that came with these weights, or rename the layer to train it anew."
            )
            raise BlobMismatch(str(error), layer, shape, array.shape)

    def check_count(self, layer: Layer, taken: int) -> None:
        saved = self.saved.counts.get(layer, taken)
        if saved != taken:
            raise layer.error(
                f"has {taken} blobs, but {self.saved.file} holds {saved} for it. Use "
                "the prototxt that came with these weights."
            )

    def check_complete(self) -> None:
        if not self.missing or self.init_missing:
            return
        names = listing(layer.key for layer in self.missing)
        if self.saved.file is None:
            cause = f"No caffemodel was given, and these layers need weights: {names}."
        else:
            cause = f"{self.saved.file} has no weights for these layers: {names}."
        if self.saved.unused:
            cause += f"\nIts layers that the net lacks: {listing(self.saved.unused)}."
        raise ConversionError(
            f"{cause}\nGive the matching caffemodel, or pass --init-missing to start "
            "those layers, untrained, from the prototxt's fillers."
        )

"""Which saved blob each layer of a net gets."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel import (
    LEGACY_AXES,
    BadBlob,
    SavedLayer,
    read_caffemodel,
    shaped,
)
from caffe2torch.formats.files import SourceFile
from caffe2torch.formats.hdf5 import read_hdf5
from caffe2torch.formats.manifest import Manifest
from caffe2torch.formats.message import Message
from caffe2torch.formats.recognition import Kind, recognise, wrong_file
from caffe2torch.net.layer import Layer
from caffe2torch.net.net import Net

# A blob's identity: the name under which layers share it, or its layer and position.
Slot = str | tuple[str, int]
BlobsOf = Callable[[Layer], list[Array]]


class WeightsFile(NamedTuple):
    """A caffemodel's layers, or those that a converted folder's weights stand for."""

    file: SourceFile | None = None
    layers: Sequence[SavedLayer] = ()
    manifest: Manifest | None = None  # of that folder


class SavedWeights:
    """Blobs by slot. As in Caffe, layers match by name and the last copy wins."""

    def __init__(self, net: Net, source: SourceFile | WeightsFile | None) -> None:
        if not isinstance(source, WeightsFile):
            source = WeightsFile(source, _saved_layers(source) if source else ())
        self.net, self.source, self.file = net, source, source.file
        self.blobs: dict[Slot, Array] = {}
        self.counts: dict[Layer, int] = {}
        self.types: dict[Layer, str] = {}  # as they were saved; old files have none
        self.unmatched: list[SavedLayer] = []
        self.last_layer = ""  # in the file
        self.has_raw_blobs = False  # only NVCaffe writes those
        self.users: dict[str, list[tuple[Layer, Message]]] = {}  # of each shared name
        for layer in net.layers:
            for spec in layer.fields.param:
                if spec.name:
                    self.users.setdefault(spec.name, []).append((layer, spec))
        for layer in reversed(net.layers):  # so that a shared blob is its owner's
            if blobs := [_written_blob(layer, blob) for blob in layer.fields.blobs]:
                self._assign(layer, SavedLayer(blobs=blobs))
        inner = [layer for layer in reversed(net.layers) if not layer.is_input]
        by_name = {x.key: x for x in inner if source.manifest} | {
            x.name: x for x in inner
        }
        for saved in source.layers:
            self.has_raw_blobs |= saved.raw
            self.last_layer = saved.name
            if not saved.blobs and not saved.damaged:
                continue
            if taker := by_name.get(saved.key or saved.name):
                self._assign(taker, saved)
            else:
                self.unmatched.append(saved)

    @property
    def unused(self) -> list[str]:
        """The names of the saved layers that the net lacks."""
        return [saved.name for saved in self.unmatched]

    @cached_property
    def in_turn(self) -> dict[Slot, Array]:
        """The blobs of layers that share a name, if each took the next saved copy."""
        repeated = {x.name for x in self.net.layers if x.key != x.name}
        copies = [x for x in self.source.layers if x.name in repeated and x.blobs]
        found: dict[Slot, Array] = {}
        for name in {saved.name for saved in copies}:
            layers = (x for x in self.net.layers if x.name == name and not x.is_input)
            own = (saved.blobs for saved in copies if saved.name == name)
            for layer, blobs in zip(layers, own, strict=False):
                found.update({stated_slot(layer, i): x for i, x in enumerate(blobs)})
        return found

    def _assign(self, layer: Layer, saved: SavedLayer) -> None:
        if saved.damaged:
            raise layer.error(
                f"has a blob in {self.file} whose values do not fill its shape. "
                "Download or save the weights again."
            )
        positions = saved.positions or range(len(saved.blobs))
        for index, blob in zip(positions, saved.blobs, strict=True):
            with np.errstate(all="ignore"):  # infinities are refused later
                own = self.blobs[layer.key, index] = blob.astype("<f4", copy=False)
            self.blobs[stated_slot(layer, index)] = own
        self.counts[layer], self.types[layer] = positions[-1] + 1, saved.type
        if saved.positions:  # HDF5 leaves a shared blob out of all but its owner
            while isinstance(stated_slot(layer, self.counts[layer]), str):
                self.counts[layer] += 1

    def is_overwritten(self, layer: Layer) -> bool:
        """Whether a blob saved for the layer lost to another copy of a shared name."""
        return any(
            (own := self.blobs.get((layer.key, index))) is not None
            and not np.array_equal(own, self.blobs[stated_slot(layer, index)])
            for index in range(self.counts.get(layer, 0))
        )

    def of(self, layer: Layer) -> list[Array]:
        """A layer's blobs, in the shapes in which they were saved."""
        return blobs_in(self.blobs, partial(stated_slot, layer))


def blobs_in(blobs: Mapping[Slot, Array], slot: Callable[[int], Slot]) -> list[Array]:
    found: list[Array] = []
    while (blob := blobs.get(slot(len(found)))) is not None:
        found.append(blob)
    return found


def stated_slot(layer: Layer, index: int) -> Slot:
    specs = layer.fields.entries.get("param", ())
    return (index < len(specs) and specs[index].value.name) or (layer.key, index)


def _saved_layers(file: SourceFile) -> list[SavedLayer]:
    kind = recognise(file)
    if kind is Kind.HDF5:
        return read_hdf5(file)
    if kind is not Kind.CAFFEMODEL:
        raise wrong_file(file, kind, "the caffemodel")
    return read_caffemodel(file)


def _written_blob(layer: Layer, blob: Message) -> Array:
    """A blob that the prototxt itself spells out."""
    is_legacy = any(map(blob.has, LEGACY_AXES))
    shape = [blob.get(axis, 0) for axis in LEGACY_AXES] if is_legacy else blob.shape.dim
    try:
        return shaped(np.array(blob.double_data or blob.data), shape)
    except BadBlob:
        raise layer.error(
            "has a blob whose `data` does not fill its `shape`. Correct one of them.",
            blob.line,
        ) from None

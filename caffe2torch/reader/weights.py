"""Which saved blob each layer of a net gets."""

import numpy as np

from caffe2torch.reader.caffemodel import Array, read_caffemodel
from caffe2torch.reader.files import SourceFile
from caffe2torch.reader.net import Layer, Net

# A blob's identity: the name under which layers share it, or its layer and position.
Slot = str | tuple[str, int]


class SavedWeights:
    """Blobs by slot. As in Caffe, layers match by name and the last copy wins."""

    def __init__(self, net: Net, file: SourceFile | None) -> None:
        self.file = file
        self.blobs: dict[Slot, Array] = {}
        self.counts: dict[Layer, int] = {}
        self.unused: list[str] = []
        self.has_raw_blobs = False  # only NVCaffe writes those
        by_name = {layer.name: layer for layer in reversed(net.layers)}
        for saved in read_caffemodel(file) if file else ():
            self.has_raw_blobs |= saved.raw
            if not saved.blobs and not saved.damaged:
                continue
            layer = by_name.get(saved.name)
            if layer is None:
                self.unused.append(saved.name)
                continue
            if saved.damaged:
                raise layer.error(
                    f"has a blob in {file} whose values do not fill its shape. "
                    "Download or save the weights again."
                )
            self.counts[layer] = len(saved.blobs)
            for index, blob in enumerate(saved.blobs):
                with np.errstate(over="ignore"):  # infinities are refused later
                    self.blobs[slot(layer, index)] = blob.astype("<f4", copy=False)

    def of(self, layer: Layer) -> list[Array]:
        """A layer's blobs, in the shapes in which they were saved."""
        found: list[Array] = []
        while (blob := self.blobs.get(slot(layer, len(found)))) is not None:
            found.append(blob)
        return found


def slot(layer: Layer, index: int) -> Slot:
    specs = layer.fields.param
    return (index < len(specs) and specs[index].name) or (layer.key, index)

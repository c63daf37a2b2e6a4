"""Weights that Caffe saved as HDF5: `data/LAYER/0`, `data/LAYER/1` and so on."""

from typing import Any

import numpy as np

from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel import SavedLayer, check_layer_count
from caffe2torch.formats.files import SourceFile
from caffe2torch.formats.recognition import Kind, wrong_file

_MOST_INFLATION = 100  # how many times its size a compressed file may unpack to


def read_hdf5(file: SourceFile) -> list[SavedLayer]:
    try:
        import h5py  # type: ignore[import-untyped]
    except ImportError:
        raise ConversionError(
            f"{file} is in HDF5, which needs h5py. Run: pip install h5py"
        ) from None
    try:
        with h5py.File(file.path, "r") as root:
            return _Reader(h5py, file).layers(root)
    except (OSError, RuntimeError, KeyError, ValueError, TypeError) as error:
        raise ConversionError(
            f"{file} is a truncated or damaged HDF5 file ({error}). Download or copy "
            "it again."
        ) from None


class _Reader:
    def __init__(self, h5py: Any, file: SourceFile) -> None:
        self.h5py, self.file = h5py, file
        self.room = _MOST_INFLATION * len(file.data)

    def layers(self, root: Any) -> list[SavedLayer]:
        if "history" in list(root):
            raise wrong_file(self.file, Kind.SOLVERSTATE, "the caffemodel")
        data = self.children(root, self.h5py.Group).get("data")
        if data is None:
            raise wrong_file(self.file, Kind.HDF5, "one that holds Caffe's weights")
        check_layer_count(len(data), self.file)
        layers = []
        # Caffe never loads a layer with a slash in its name, which is a nested group.
        for name, group in self.children(data, self.h5py.Group).items():
            datasets = self.children(group, self.h5py.Dataset)
            found = {int(key): datasets[key] for key in datasets if key.isdecimal()}
            blobs = [self.array(found[position]) for position in sorted(found)]
            layers.append(SavedLayer(name, blobs=blobs, positions=sorted(found)))
        return layers

    def children(self, group: Any, kind: type) -> dict[str, Any]:
        """Links, which may lead to other files, are not followed."""
        own = (
            name
            for name in group
            if isinstance(name, str)
            and isinstance(group.get(name, getlink=True), self.h5py.HardLink)
        )
        return {name: group[name] for name in own if isinstance(group[name], kind)}

    def array(self, dataset: Any) -> Array:
        if dataset.dtype.kind not in "fiu" or dataset.is_virtual or dataset.external:
            raise ValueError(f"{dataset.name} is not an array of numbers in this file")
        offset = dataset.id.get_offset()
        if offset is not None:  # stored plainly, as by Caffe: a view costs no heap
            return np.ndarray(dataset.shape, dataset.dtype, self.file.data, offset)
        self.room -= dataset.nbytes
        if self.room < 0:
            raise ValueError(
                f"it unpacks past the limit, {_MOST_INFLATION} times its size"
            )
        return np.asarray(dataset[()])

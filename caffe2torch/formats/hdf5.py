"""Weights that Caffe saved as HDF5: `data/LAYER/0`, `data/LAYER/1` and so on."""

import io
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel import SavedLayer, check_layer_count
from caffe2torch.formats.files import MemoryFile, SourceFile
from caffe2torch.formats.recognition import Kind, wrong_file

_MOST_INFLATION = 100  # how many times its size a compressed file may unpack to


def read_hdf5(file: SourceFile) -> list[SavedLayer]:
    with _reading(file) as (reader, root):
        return reader.layers(root)


def read_hdf5_state(file: SourceFile) -> tuple[int, str, list[Array]]:
    """A solverstate's iteration, the name of its caffemodel, and its history."""
    with _reading(file) as (reader, root):
        return reader.state(root)


def write_hdf5(entries: Mapping[str, Any], path: Path) -> None:
    """Each key is a path in the file, such as `data/conv1/0`. None makes a group."""
    with _h5py("The output").File(path, "w") as root:
        for key, value in entries.items():
            if value is None:
                root.require_group(key)
            else:
                root[key] = value


def _h5py(file: object) -> Any:
    try:
        import h5py  # type: ignore[import-untyped]
    except ImportError:
        raise ConversionError(
            f"{file} is in HDF5, which needs h5py. Run: pip install h5py"
        ) from None
    return h5py


@contextmanager
def _reading(file: SourceFile) -> Iterator[tuple["_Reader", Any]]:
    h5py = _h5py(file)
    try:
        source = io.BytesIO(file.data) if isinstance(file, MemoryFile) else file.path
        with h5py.File(source, "r") as root:
            yield _Reader(h5py, file), root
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
        layers: list[SavedLayer] = []
        for name, group in self.groups(data):
            check_layer_count(len(layers) + 1, self.file)
            datasets = self.children(group, self.h5py.Dataset)
            found = {int(key): datasets[key] for key in datasets if key.isdecimal()}
            blobs = [self.array(found[position]) for position in sorted(found)]
            layers.append(SavedLayer(name, blobs=blobs, positions=sorted(found)))
        return layers

    def state(self, root: Any) -> tuple[int, str, list[Array]]:
        history = self.children(root, self.h5py.Group).get("history")
        if history is None:
            raise wrong_file(self.file, Kind.HDF5, "a solverstate")
        own, blobs = (self.children(x, self.h5py.Dataset) for x in (root, history))
        arrays = [self.array(blobs[str(at)]) for at in range(len(blobs))]
        name = self.text(own["learned_net"])
        return int(self.array(own["iter"]).item()), name, arrays

    def text(self, dataset: Any) -> str:
        if dataset.dtype.kind != "S" or dataset.id.get_offset() is None:
            raise ValueError(f"{dataset.name} is not a text in this file")
        return os.fsdecode(dataset[()].item())

    def groups(self, data: Any) -> Iterator[tuple[str, Any]]:
        """Each with its path, since a slash in a layer's name makes a nested group."""
        waiting, seen = [("", data)], {data}
        for path, parent in waiting:
            check_layer_count(len(parent), self.file)
            for name, group in self.children(parent, self.h5py.Group).items():
                yield path + name, group
                if group not in seen:  # a group may be linked inside itself
                    seen.add(group)
                    waiting.append((f"{path}{name}/", group))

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

"""The data layers that read LMDB and HDF5."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from importlib import import_module
from itertools import accumulate
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from google.protobuf.message import DecodeError

from caffe2torch.commands.train.datasets import LayerSamples
from caffe2torch.commands.train.settings import Settings
from caffe2torch.commands.train.transforms import Draw, planes
from caffe2torch.errors import ConversionError, printable
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.images import read_image
from caffe2torch.formats.schema import message_class
from caffe2torch.net.layer import Layer

# LMDB forbids opening one database twice in a process.
_OPEN: WeakValueDictionary[Path, Any] = WeakValueDictionary()


def _extra(layer: Layer, module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise layer.error(f"needs {module}: pip install {module}.") from None


class LmdbData(LayerSamples):
    """Datum records, raw or encoded, in the order of their keys."""

    def __init__(self, layer: Layer, settings: Settings) -> None:
        p, changes = layer.fields.data_param, layer.fields.transform_param
        super().__init__(layer, settings, p.batch_size, p.shuffle)
        if p.backend != "LMDB":
            raise layer.error(
                "reads LevelDB, which is not supported. Rebuild the data as LMDB and "
                "set `backend: LMDB`, or use --images and --masks."
            )
        (self.path,) = self.existing([p.source])
        self.transform = self.transform_for(self.stated_preprocessing())
        colour, grayscale = (
            changes.force_color | p.force_encoded_color,
            changes.force_gray,
        )
        self.colour = colour if colour or grayscale else None
        self.refuse_unread(p, changes)
        lmdb, path = _extra(layer, "lmdb"), self.path.resolve()
        try:
            self.database = _OPEN[path] = _OPEN.get(path) or lmdb.open(
                str(path), readonly=True, lock=False, subdir=path.is_dir()
            )
            with self.database.begin() as transaction:
                self.keys = list(transaction.cursor().iternext(values=False))
        except lmdb.Error as error:
            raise layer.error(f"cannot open its database: {error}.") from None

    def __len__(self) -> int:
        return len(self.keys)

    def describe(self, index: int) -> str:
        return f"{printable(self.path)}, record {index}"

    def read(self, index: int, draw: Draw) -> Sequence[Array]:
        with self.database.begin() as transaction:
            record = transaction.get(self.keys[index])
        try:
            datum = message_class("Datum").FromString(record)
        except DecodeError:
            datum = message_class("Datum")()
        if datum.encoded:
            array = planes(read_image(self.path, self.colour, datum.data))
        else:
            shape = (datum.channels, datum.height, datum.width)
            array = np.array(memoryview(datum.data) or datum.float_data, np.float32)
            if min(shape) < 1 or array.size != math.prod(shape):
                raise ConversionError("it is not a Datum, as convert_imageset writes.")
            array = array.reshape(shape)
        array = self.transform.framed(self.transform.normalized(array), draw)
        return array, np.array(datum.label)


class Hdf5Data(LayerSamples):
    """A list of files, each with one dataset a top. Rows are read when needed."""

    def __init__(self, layer: Layer, settings: Settings) -> None:
        p = layer.fields.hdf5_data_param
        super().__init__(layer, settings, p.batch_size, p.shuffle)
        self.files = self.existing(self.lines(p.source).values())
        self.refuse_unread(p, layer.fields.transform_param)
        self.h5py = _extra(layer, "h5py")
        self.starts = [0, *accumulate(map(self._rows, self.files))]

    def _rows(self, path: Path) -> int:
        try:
            with self.h5py.File(path, "r") as file:
                (rows,) = {file[name].shape[0] for name in self.names}
        except (OSError, LookupError, ValueError, AttributeError, TypeError):
            raise self.layer.error(
                f"needs {printable(path)} to be an HDF5 file with the datasets "
                f"{self.names}, all of one length."
            ) from None
        return int(rows)

    def __len__(self) -> int:
        return self.starts[-1]

    def _place(self, index: int) -> tuple[Path, int]:
        at = bisect_right(self.starts, index) - 1
        return self.files[at], index - self.starts[at]

    def describe(self, index: int) -> str:
        path, row = self._place(index)
        return f"{printable(path)}, row {row}"

    def read(self, index: int, draw: Draw) -> Sequence[Array]:
        path, row = self._place(index)
        try:
            with self.h5py.File(path, "r") as file:
                return [np.array(file[name][row], np.float32) for name in self.names]
        except (OSError, ValueError, TypeError) as error:
            raise ConversionError(f"it cannot be read as numbers: {error}.") from None

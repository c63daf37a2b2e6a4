"""The small files of numbers that some layers name."""

from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel import read_blob
from caffe2torch.formats.wire import WireError
from caffe2torch.net.layer import Layer


def read_numbers(layer: Layer, path: str) -> list[float]:
    file = layer.open(path)
    try:
        return [float(word) for word in str(file.data, "utf-8-sig").split()]
    except ValueError:
        raise layer.error(
            f"needs {file} to hold only numbers, with spaces or lines between them."
        ) from None


def read_matrix(layer: Layer, path: str) -> Array:
    file = layer.open(path)
    try:
        return read_blob(file.data)
    except WireError:
        raise layer.error(
            f"needs {file} to be a binary BlobProto, as array_to_blobproto makes."
        ) from None

"""Mean images, from Caffe's binaryproto or NumPy's npy."""

import io
from tokenize import TokenError

import numpy as np

from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel import read_blob
from caffe2torch.formats.files import SourceFile
from caffe2torch.formats.wire import WireError


def read_mean(file: SourceFile) -> tuple[float, ...] | Array:
    """Channels x height x width, or a number a channel if that is all the file has."""
    try:
        if bytes(file.data[:6]) == b"\x93NUMPY":
            mean = np.load(io.BytesIO(file.data), allow_pickle=False)
        else:
            mean = read_blob(file.data)
        mean = mean.astype(np.float32, casting="same_kind")
    except (WireError, ValueError, TypeError, EOFError, MemoryError, TokenError):
        raise ConversionError(
            f"{file} holds no mean image. Give a binaryproto from "
            "compute_image_mean, or an npy file of numbers."
        ) from None
    if not np.isfinite(mean).all():
        raise ConversionError(
            f"{file} has values that are not finite. Compute it again."
        )
    if mean.size in (1, 3):
        return tuple(float(str(value)) for value in mean.flat)
    planes: Array = mean[0] if mean.ndim == 4 and len(mean) == 1 else mean
    planes = planes[None] if planes.ndim == 2 else planes
    if planes.ndim == 3 and len(planes) not in (1, 3) and planes.shape[2] in (1, 3):
        planes = planes.transpose(2, 0, 1)
    if planes.ndim != 3:
        raise ConversionError(
            f"{file} is {dimensions(mean.shape)}, but a mean image is "
            "C x H x W. Check the file."
        )
    return planes


def central(mean: Array, size: tuple[int, int]) -> Array:
    """The part of a mean image that Caffe subtracts in the test phase."""
    top, left = (np.subtract(mean.shape[1:], size) // 2).tolist()
    if min(top, left) < 0:
        raise ConversionError(
            f"The mean image is {dimensions(mean.shape[1:])}, which is smaller than "
            f"the input of {dimensions(size)}. Give its channels' means with --mean."
        )
    return np.ascontiguousarray(mean[:, top : top + size[0], left : left + size[1]])

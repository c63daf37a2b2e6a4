"""`caffe.io`: images, and arrays as protobuf messages."""

from collections.abc import Iterable, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from caffe2torch.compat.caffe.proto import caffe_pb2
from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel import LEGACY_AXES


def _library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise ConversionError(
            "caffe.io reads and resizes images with scikit-image, as pycaffe does. "
            "Run: pip install scikit-image"
        ) from None


def load_image(filename: Any, color: bool = True) -> Array:
    """Height x width x 3 in RGB order, or x 1 without `color`, from 0 to 1."""
    pixels = _library("skimage.io").imread(filename, as_gray=not color)
    image = np.atleast_3d(_library("skimage").img_as_float(pixels)).astype(np.float32)
    if color and image.shape[2] < 3:  # grayscale, perhaps with alpha
        return image[:, :, :1].repeat(3, axis=2)
    return image[:, :, :3]


def resize_image(im: Array, new_dims: Sequence[int], interp_order: int = 1) -> Array:
    """Resize height x width x channels to the height and width of `new_dims`."""
    size = tuple(map(int, new_dims))
    if im.shape[-1] not in (1, 3):
        factors = (*np.divide(size, im.shape[:2]), 1)
        zoomed = _library("scipy.ndimage").zoom(im, factors, order=interp_order)
        return np.asarray(zoomed, np.float32)
    # Beyond its border the image is taken to have its lowest value.
    low, span = float(im.min()), float(im.max()) - float(im.min())
    unit = (im - low) / (span or 1)
    resize = _library("skimage.transform").resize
    resized = resize(unit, size, order=interp_order, mode="constant")
    return np.asarray(resized * span + low, np.float32)


def oversample(images: Sequence[Array] | Array, crop_dims: Sequence[int]) -> Array:
    """For each image: its four corners and its centre, and then those mirrored."""
    (height, width), crops = crop_dims, []
    for image in images:
        down, across = image.shape[0] - height, image.shape[1] - width
        starts = (
            (0, 0),
            (0, across),
            (down, 0),
            (down, across),
            (down // 2, across // 2),
        )
        five = [image[y : y + height, x : x + width] for y, x in starts]
        crops += five + [crop[:, ::-1] for crop in five]
    return np.array(crops, np.float32)


class Transformer:
    """Turns images into a net's inputs, and back. `inputs` gives shapes by name."""

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, Array] = {}
        self.input_scale: dict[str, float] = {}

    def preprocess(self, in_: str, data: Array) -> Array:
        """Resize, transpose, swap channels, scale, subtract the mean, and scale."""
        size, x = self._shape(in_)[2:], np.array(data, np.float32)
        if x.shape[:2] != size:
            x = resize_image(x, size)
        if in_ in self.transpose:
            x = x.transpose(self.transpose[in_])
        if in_ in self.channel_swap:
            x = x[list(self.channel_swap[in_])]
        x *= self.raw_scale.get(in_, 1)
        x -= self.mean.get(in_, 0)
        x *= self.input_scale.get(in_, 1)
        return x

    def deprocess(self, in_: str, data: Array) -> Array:
        """Undo all of that but the resizing."""
        self._shape(in_)
        x = data.squeeze() / self.input_scale.get(in_, 1)
        x = ((x + self.mean.get(in_, 0)) / self.raw_scale.get(in_, 1)).astype(x.dtype)
        if in_ in self.channel_swap:
            x = x[np.argsort(self.channel_swap[in_])]
        if in_ in self.transpose:
            x = x.transpose(np.argsort(self.transpose[in_]))
        return np.asarray(x)

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        if len(order) != len(self._shape(in_)) - 1:
            raise ValueError(f"The order must name each axis of a sample of {in_!r}.")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        if len(order) != self._shape(in_)[1]:
            raise ValueError(f"The order must name each channel of {in_!r}.")
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_input_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.input_scale[in_] = scale

    def set_mean(self, in_: str, mean: Array) -> None:
        """One value for each channel, or an image, which is resized to the input."""
        _, channels, *size = self._shape(in_)
        mean = np.asarray(mean)
        image = mean[:, None, None] if mean.ndim == 1 else np.array(mean, ndmin=3)
        if image.ndim != 3 or (mean.ndim == 1 and len(mean) != channels):
            raise ValueError(f"A mean of {mean.shape} does not fit the input {in_!r}.")
        if mean.ndim > 1 and list(image.shape[1:]) != size:
            image = resize_image(image.transpose(1, 2, 0), size).transpose(2, 0, 1)
        self.mean[in_] = image

    def _shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise ValueError(f"{name!r} is not among the inputs {list(self.inputs)}.")
        return tuple(self.inputs[name])


def blobproto_to_array(blob: Any, return_diff: bool = False) -> Array:
    is_legacy = any(map(blob.HasField, LEGACY_AXES))
    shape = [getattr(blob, x) for x in LEGACY_AXES] if is_legacy else blob.shape.dim
    values = blob.diff if return_diff else blob.data
    return np.array(values, np.float64).reshape(tuple(shape))


def array_to_blobproto(arr: Array, diff: Array | None = None) -> Any:
    diffs = [] if diff is None else _floats(diff)
    return caffe_pb2.BlobProto(shape={"dim": arr.shape}, data=_floats(arr), diff=diffs)


def arraylist_to_blobprotovector_str(arraylist: Iterable[Array]) -> bytes:
    vector = caffe_pb2.BlobProtoVector(blobs=list(map(array_to_blobproto, arraylist)))
    return bytes(vector.SerializeToString())


def blobprotovector_str_to_arraylist(text: bytes) -> list[Array]:
    return list(
        map(blobproto_to_array, caffe_pb2.BlobProtoVector.FromString(text).blobs)
    )


def array_to_datum(arr: Array, label: int | None = None) -> Any:
    if arr.ndim != 3:
        raise ValueError(f"A Datum is channels x height x width, not {arr.shape}.")
    sizes = dict(zip(LEGACY_AXES[1:], arr.shape, strict=True))
    if arr.dtype == np.uint8:
        return caffe_pb2.Datum(data=arr.tobytes(), label=label, **sizes)
    return caffe_pb2.Datum(float_data=_floats(arr), label=label, **sizes)


def datum_to_array(datum: Any) -> Array:
    pixels = np.frombuffer(datum.data, np.uint8).copy()
    values = pixels if len(pixels) else np.array(datum.float_data, np.float64)
    return values.reshape(datum.channels, datum.height, datum.width)


def _floats(array: Array) -> list[float]:
    return list(np.asarray(array, np.float64).ravel().tolist())

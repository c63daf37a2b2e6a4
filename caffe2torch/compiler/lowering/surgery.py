"""`--set`: blobs that the user supplies, in place of the caffemodel's."""

import io
import os
from collections.abc import Iterable
from tokenize import TokenError
from typing import Any

import numpy as np

from caffe2torch.errors import ConversionError, did_you_mean, dimensions
from caffe2torch.formats.arrays import Array, Shape
from caffe2torch.formats.files import open_file
from caffe2torch.net.layer import Layer
from caffe2torch.options import Options


def given_blobs(options: Options, layer: Layer) -> list[Array]:
    given = options.set_blobs.get(layer.name, [])
    each = given if isinstance(given, list | tuple) else [given]
    return [_array(layer, one) for one in each]


def _array(layer: Layer, given: Any) -> Array:
    try:
        if isinstance(given, str | os.PathLike):
            data = io.BytesIO(open_file(given).data)
            given = np.lib.format.read_array(data, allow_pickle=False)
        return np.asarray_chkfinite(
            np.asarray(given).astype(np.float32, casting="same_kind")
        )
    except (ValueError, TypeError, RuntimeError, MemoryError, TokenError) as error:
        raise layer.error(
            f"cannot take its --set: {error}. Give numbers, as numpy.save writes them."
        ) from None


def fitted(layer: Layer, index: int, given: Array, shape: Shape) -> Array:
    """Axes of 1 may be left out, and one number fills the blob. None is reordered."""
    if given.size == 1:
        return np.full(shape, given.item(), np.float32)
    needed = tuple(size for size in shape if size != 1)
    if given.squeeze().shape != needed:
        turned = given.squeeze().shape == needed[::-1]
        raise layer.error(
            f"needs blob {index} to be {dimensions(shape)}, but --set gives "
            f"{dimensions(given.shape)}. {'Transpose it.' if turned else 'Check it.'}"
        )
    return given.reshape(shape)


def check_set_layers(options: Options, needed: Iterable[Layer]) -> None:
    names = [layer.name for layer in needed if not layer.is_input]
    for name in options.set_blobs.keys() - names:
        raise ConversionError(
            f"--set names {name!r}, but the outputs need no such layer."
            + did_you_mean(name, names)
        )

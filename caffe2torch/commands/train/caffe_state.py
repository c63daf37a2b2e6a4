"""Going on from a solverstate that Caffe wrote."""

import numpy as np
import torch
from torch import Tensor

from caffe2torch.compiler.conversion import Conversion
from caffe2torch.formats.files import SourceFile
from caffe2torch.formats.solverstate import histories, read_solverstate


def caffe_histories(
    file: SourceFile, conversion: Conversion, names: tuple[str, ...]
) -> dict[str, dict[str, Tensor]]:
    """The update rule's histories, by each weight's key and then by their `names`."""
    supply = conversion.supply
    shapes = {
        supply.slot(layer, index): blob.shape
        for layer in conversion.net.layers
        for index, blob in enumerate(supply.of(layer))
    }
    saved = histories(read_solverstate(file), file, list(shapes.values()), len(names))
    by_slot = [dict(zip(shapes, arrays, strict=True)) for arrays in saved]
    found: dict[str, dict[str, Tensor]] = {}
    for key, weight in conversion.tree.weights.items():
        if weight.is_buffer or not weight.inverse or weight.slot not in shapes:
            continue
        # A weight that learns is its blob, at most reordered. This finds the order.
        numbered = np.arange(weight.array.size).reshape(weight.array.shape)
        order = weight.inverse(numbered, {})[weight.slot].ravel()
        for name, arrays in zip(names, by_slot, strict=True):
            history = np.empty(weight.array.shape, np.float32)
            history.flat[order] = arrays[weight.slot].ravel()
            found.setdefault(key, {})[name] = torch.from_numpy(history)
    return found

"""The state dict, as arrays and as a safetensors file."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import save_file

from caffe2torch.layers.blobs import check_finite
from caffe2torch.reader.caffemodel import Array
from caffe2torch.structure.tree import Tree


def state_arrays(tree: Tree) -> dict[str, Array]:
    """Contiguous float32: safetensors silently saves a strided view wrongly."""
    arrays = {}
    for key, weight in tree.weights.items():
        with np.errstate(over="ignore"):
            array = arrays[key] = np.require(weight.array, np.float32, "C")
        check_finite(weight.layer, array)
    return arrays


def write_weights(tree: Tree, path: Path) -> None:
    path.touch()
    mode = path.stat().st_mode  # safetensors would leave it readable by its owner only
    try:
        save_file(state_arrays(tree), path)
    except SafetensorError as error:
        raise OSError(str(error)) from None
    path.chmod(mode)

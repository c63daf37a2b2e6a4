"""The state dict, as arrays and as a safetensors file."""

import hashlib
import json
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from caffe2torch.compiler.ir.graph import Weight
from caffe2torch.compiler.lowering.blobs import check_finite
from caffe2torch.compiler.structure.tree import Tree
from caffe2torch.formats.arrays import Array

_PART = 1 << 20  # values


def state_arrays(tree: Tree) -> dict[str, Array]:
    arrays = {key: _float32(weight.array) for key, weight in tree.weights.items()}
    for key, weight in tree.weights.items():
        check_finite(weight.layer, arrays[key])
    return arrays


def write_weights(tree: Tree, path: Path) -> str:
    """Write in parts, where safetensors itself would copy every array to the heap.

    Returns the file's SHA-256, which takes as long as the writing, so runs beside it.
    """
    weights = dict(sorted(tree.weights.items()))

    def checksum() -> str:
        digest = hashlib.sha256()
        for part in _content(weights):
            digest.update(part)
        return digest.hexdigest()

    with ThreadPoolExecutor(1) as pool, path.open("wb") as file:
        hashing = pool.submit(checksum)
        file.writelines(_content(weights, checked=True))
    return hashing.result()


def _content(
    weights: dict[str, Weight], checked: bool = False
) -> Iterator[bytes | memoryview]:
    yield _header(weights)
    for weight in weights.values():
        array = weight.array
        flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
        for start in range(0, array.size, _PART):
            part = _float32(flat[start : start + _PART])
            if checked:
                check_finite(weight.layer, part)
            yield part.view(np.uint8).data


def _header(weights: dict[str, Weight]) -> bytes:
    entries, end = {}, 0
    for key, weight in weights.items():
        start, end = end, end + 4 * weight.array.size
        shape = weight.array.shape
        entries[key] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _float32(array: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.require(array, "<f4", "C")

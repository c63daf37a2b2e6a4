"""What converts exactly, and is still unlikely to be what the author published."""

from collections.abc import Container, Iterable, Iterator

from caffe2torch.compiler.ir.graph import Node
from caffe2torch.errors import listing
from caffe2torch.formats.arrays import Array
from caffe2torch.net.layer import Layer

_EMPTY = "empty statistics in {}: they were never gathered, or their count is 0"
_ZERO = "all-zero filters in {}: nothing of the input gets through"
_BATCH = "batch statistics at phase test in {}: results depend on the batch"


def suspects(nodes: Iterable[Node], filled: Container[Layer], phase: str) -> list[str]:
    """A line for each kind. `nodes` are as lowered, and `filled` were not saved."""
    found: dict[str, list[str]] = {}
    for node in nodes:
        for layer in node.layers:
            for text in _faults(node, layer not in filled, phase):
                found.setdefault(text, []).append(layer.key)
    return [text.format(listing(dict.fromkeys(keys))) for text, keys in found.items()]


def _faults(node: Node, is_saved: bool, phase: str) -> Iterator[str]:
    variance, filters = node.weights.get("running_var"), node.weights.get("weight")
    if node.role == "norm" and node.is_affine and phase == "test":
        if not node.affine:
            yield _BATCH
        elif is_saved and variance and _is_zero(variance.array):
            yield _EMPTY
    if node.role in ("conv", "linear") and is_saved and filters:
        yield from [_ZERO] * _is_zero(filters.array)


def _is_zero(array: Array) -> bool:
    return not (array.flat[:64].any() or array.any())  # the first look spares most

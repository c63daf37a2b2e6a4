"""The text of `losses.py`."""

import math
from collections.abc import Iterator

from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.emit.classes import model_class
from caffe2torch.compiler.emit.printer import INDENT
from caffe2torch.compiler.emit.source import source_file
from caffe2torch.compiler.structure.tree import Tree

DENSE_LOSSES = ("pspnet_loss", "iou_loss", "edge_loss", "egnet_loss", "edges_from_mask")


def losses_source(conversion: Conversion) -> str:
    graph, criterion = conversion.tree.graph, conversion.criterion
    scored = [node.inputs[0] for node in graph.nodes if node.role == "loss"]
    dense = any(math.prod(v.shape[2:]) > 1 for v in [*graph.outputs.values(), *scored])
    description = [f"Losses for fine-tuning {conversion.tree.root.name}."]
    own = []
    if criterion:
        interface = _interface(criterion, conversion)
        own.append(model_class(criterion, interface, base="BlobModule"))
    exports = ["softmax_loss", *DENSE_LOSSES * dense]
    return source_file(description, own, conversion.registry.library, exports)


def _interface(criterion: Tree, conversion: Conversion) -> Iterator[str]:
    yield "Returns each term by name, unweighted, and the total to minimise."
    yield ""
    yield "Inputs, at their declared size:"
    for value in criterion.graph.inputs:
        source = "model" if value.name in conversion.tree.graph.outputs else "batch"
        yield f"{INDENT}{value.name}: {value.shape}, from the {source}"

"""The text of `losses.py`."""

import math

from caffe2torch.emit.source import source_file
from caffe2torch.pipeline import Conversion

DENSE_LOSSES = ("pspnet_loss", "iou_loss", "edge_loss", "egnet_loss", "edges_from_mask")


def losses_source(conversion: Conversion) -> str:
    graph = conversion.tree.graph
    scored = [node.inputs[0] for node in graph.nodes if node.role == "loss"]
    dense = any(math.prod(v.shape[2:]) > 1 for v in [*graph.outputs.values(), *scored])
    description = [f"Losses for fine-tuning {conversion.tree.root.name}."]
    return source_file(description, exports=["softmax_loss", *DENSE_LOSSES * dense])

"""PVANet."""

import math

import numpy as np

from caffe2torch.compiler.layers.numbers import positive, shortest
from caffe2torch.forks.faster_rcnn import PROPOSER, proposal_tops
from caffe2torch.plugin import LayerContext, Value, converts, module


@converts("Proposal", traits=PROPOSER)
def proposal(
    layer: LayerContext, scores: Value, deltas: Value, im_info: Value
) -> list[Value]:
    """PVANet's proposals."""
    p = layer.fields.proposal_param
    base_size, ratios = positive(layer, p, "base_size"), positive(layer, p, "ratio")
    if not (ratios and p.scale):
        raise layer.error("needs at least one ratio and one scale.")
    shapes = []
    for ratio in ratios:
        width = int(math.sqrt(base_size**2 / ratio) + 0.5)
        # In float32, 45 * 0.7 is 31.5 and rounds up.
        shapes.append((width, int(np.float32(width) * np.float32(ratio) + 0.5)))
    propose = module(
        "PVANetProposal",
        tuple(shapes),
        positive(layer, p, "scale"),
        p.feat_stride,
        base_size,
        p.min_size,
        positive(layer, p, "pre_nms_topn"),
        shortest(p.nms_thresh),
        positive(layer, p, "post_nms_topn"),
    )
    return proposal_tops(layer, propose, scores, deltas, im_info, info_size=4)

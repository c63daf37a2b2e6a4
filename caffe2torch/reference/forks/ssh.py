"""SSH."""

import numpy as np

from caffe2torch.formats.param_str import read_param_str
from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.faster_rcnn import foreground, proposed_boxes
from caffe2torch.reference.layers.boxes import falling


@computes("SSH.layers.proposal_layer.ProposalLayer")
def face_proposal(
    layer: Context, scores: Array, deltas: Array, im_info: Array
) -> list[Array]:
    settings = read_param_str(layer.fields.python_param.param_str)
    boxes, scores = (
        proposed_boxes(settings, deltas, im_info.ravel()),
        foreground(scores),
    )
    best = falling(scores)[:1000]
    return [np.insert(boxes[best], 0, 0, axis=1), scores[best, None]]

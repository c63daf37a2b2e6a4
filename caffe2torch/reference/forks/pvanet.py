"""PVANet."""

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.faster_rcnn import (
    best_boxes,
    foreground,
    moved_anchors,
)


@computes("Proposal")
def proposal(
    layer: Context, scores: Array, deltas: Array, im_info: Array
) -> list[Array]:
    p, info = layer.fields.proposal_param, im_info.ravel()
    ratios = np.array(p.ratio, np.float32)
    widths = np.floor(np.sqrt(np.float32(p.base_size**2) / ratios) + 0.5)
    heights = np.floor(widths * ratios + 0.5)
    sides = [np.outer(side, p.scale).ravel() for side in (widths, heights)]
    boxes = moved_anchors(sides, p.base_size, p.feat_stride, deltas, info)
    w, h = (boxes[:, 2:] - boxes[:, :2] + 1).T
    large = (h >= p.min_size * info[2]) & (w >= p.min_size * info[3])
    scores = foreground(scores) * large
    return best_boxes(boxes, scores, p.pre_nms_topn, p.nms_thresh, p.post_nms_topn)

"""Region proposals."""

import re

import numpy as np

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reference.boxes import corners, falling, suppress
from caffe2torch.reference.forward import Context, computes


@computes(
    "rpn.proposal_layer.ProposalLayer",
    "lib.rpn.proposal_layer.ProposalLayer",
    "proposal_layer.ProposalLayer",
)
def python_proposal(
    layer: Context, scores: Array, deltas: Array, im_info: Array
) -> list[Array]:
    settings = {"ratios": [0.5, 1, 2], "scales": [8.0, 16, 32]}
    text = re.sub(r"#.*|!!\w+/\w+", "", layer.fields.python_param.param_str)
    for key, values in re.findall(r"([a-z_]+)([^a-z_]*)", text):
        settings[key] = [float(number) for number in re.findall(r"[\d.]+", values)]
    widths = np.round(np.sqrt(256 / np.array(settings["ratios"])))
    heights = np.round(widths * settings["ratios"])
    sides = [np.outer(side, settings["scales"]).ravel() for side in (widths, heights)]
    info = im_info.ravel()
    boxes = _moved_anchors(sides, 16, settings["feat_stride"][0], deltas, info)
    large = (boxes[:, 2:] - boxes[:, :2] + 1).min(1) >= 16 * info[2]
    before, after = (12000, 2000) if layer.source.phase == "train" else (6000, 300)
    rois, best = _best(boxes[large], _foreground(scores)[large], before, 0.7, after)
    return [rois, best[:, None]]


@computes("Proposal")
def proposal(
    layer: Context, scores: Array, deltas: Array, im_info: Array
) -> list[Array]:
    p, info = layer.fields.proposal_param, im_info.ravel()
    ratios = np.array(p.ratio, np.float32)
    widths = np.floor(np.sqrt(np.float32(p.base_size**2) / ratios) + 0.5)
    heights = np.floor(widths * ratios + 0.5)
    sides = [np.outer(side, p.scale).ravel() for side in (widths, heights)]
    boxes = _moved_anchors(sides, p.base_size, p.feat_stride, deltas, info)
    w, h = (boxes[:, 2:] - boxes[:, :2] + 1).T
    large = (h >= p.min_size * info[2]) & (w >= p.min_size * info[3])
    scores = _foreground(scores) * large
    return _best(boxes, scores, p.pre_nms_topn, p.nms_thresh, p.post_nms_topn)


def _foreground(scores: Array) -> Array:
    return np.split(scores[0], 2)[1].transpose(1, 2, 0).ravel()


def _moved_anchors(
    sides: list[Array], base: int, stride: float, deltas: Array, info: Array
) -> Array:
    w, h = sides
    dx, dy, dw, dh = deltas.reshape(-1, 4, *deltas.shape[2:]).transpose(1, 2, 3, 0)
    y, x = np.indices(deltas.shape[2:])[..., None] * stride + base / 2
    boxes = corners(x + dx * w, y + dy * h, np.exp(dw) * w, np.exp(dh) * h)
    boxes = np.maximum(np.minimum(boxes, info[[1, 0, 1, 0]] - 1), 0)
    return np.asarray(boxes, np.float32).reshape(-1, 4)


def _best(
    boxes: Array, scores: Array, before: int, threshold: float, after: int
) -> list[Array]:
    order = falling(scores)[:before]
    order = order[suppress(boxes[order], threshold, extra=1, most=after)]
    return [np.insert(boxes[order], 0, 0, axis=1), scores[order]]

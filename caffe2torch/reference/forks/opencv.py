"""OpenCV 4's reading of Caffe's files."""

from dataclasses import replace
from typing import Any

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.forks.openvino import prior_box_clustered
from caffe2torch.reference.forks.pvanet import proposal
from caffe2torch.reference.forks.ssd import spread_priors
from caffe2torch.reference.layers.boxes import corners, falling, suppress
from caffe2torch.reference.layers.joins import eltwise
from caffe2torch.reference.layers.normalization import lrn, mvn


def _with(layer: Context, block: str, **values: Any) -> Context:
    fields = layer.fields.copy()
    for name, value in values.items():
        fields.block(block).add(name, value)
    return replace(layer, source=replace(layer.source, fields=fields))


@computes("Eltwise", meaning="opencv")
def broadcast_eltwise(layer: Context, *terms: Array) -> Array:
    return eltwise(layer, *np.broadcast_arrays(*terms))


@computes("LRN", meaning="opencv")
def lrn_without_k(layer: Context, x: Array) -> Array:
    alpha = layer.fields.lrn_param.get("alpha", 1e-4)
    return lrn(_with(layer, "lrn_param", k=1.0, alpha=alpha), x)


@computes("MVN", meaning="opencv")
def mvn_by_variance(layer: Context, x: Array) -> Array:
    p = layer.fields.mvn_param
    y = mvn(_with(layer, "mvn_param", normalize_variance=False), x)
    variance = (y * y).mean((1, 2, 3)[not p.across_channels :], keepdims=True)
    return y / np.sqrt(variance + p.eps) if p.normalize_variance else y


@computes("PriorBox", "PriorBoxClustered", meaning="opencv")
def clipped_prior_box(layer: Context, x: Array, image: Array) -> Array:
    clip = layer.fields.prior_box_param.get("clip", True)
    layer = _with(layer, "prior_box_param", clip=clip)
    p, ratios = layer.fields.prior_box_param, [1.0]
    if p.width:
        return prior_box_clustered(layer, x, image)
    for ratio in p.aspect_ratio:
        if min(abs(ratio - other) for other in ratios) >= 1e-6:
            ratios += [ratio, 1 / ratio] if p.flip else [ratio]
    priors = []
    for at, size in enumerate(p.min_size):
        squares = [size, *((size * x) ** 0.5 for x in p.max_size[at : at + 1])]
        priors += [(0.0, 0.0, side, side) for side in squares]
        priors += [(0.0, 0.0, size * x**0.5, size / x**0.5) for x in ratios[1:]]
    return spread_priors(p, priors, x, image)


@computes("Proposal", meaning="opencv")
def padded_proposal(
    layer: Context, scores: Array, deltas: Array, im_info: Array
) -> list[Array]:
    size = np.array([*np.floor(im_info.ravel()[:2]), 0, 0])  # no box is too small
    rois, best = proposal(layer, scores, deltas, size)
    margins = (0, layer.fields.proposal_param.post_nms_topn - len(rois)), (0, 0)
    return [np.pad(rois, margins), np.pad(best[:, None], margins)]


@computes("DetectionOutput", meaning="opencv")
def padded_detections(
    layer: Context, loc: Array, conf: Array, priors: Array
) -> list[Array]:
    p = layer.fields.detection_output_param
    extra = int(not p.normalized_bbox)
    starts, variances = priors[0, 0].reshape(-1, 4), priors[0, -1].reshape(-1, 4)
    sizes = starts[:, 2:] - starts[:, :2] + extra
    rows, counts = [], []
    for image in range(len(loc)):
        found = []
        for label in np.setdiff1d(range(p.num_classes), p.background_label_id):
            d = loc[image].reshape(len(starts), -1, 4)[
                :, label * (not p.share_location)
            ]
            d = d if p.variance_encoded_in_target else d * variances
            boxes = starts + d * (np.tile(sizes, 2) if p.code_type != "CORNER" else 1)
            if p.code_type == "CENTER_SIZE":
                centres = starts[:, :2] + (0.5 + d[:, :2]) * sizes
                boxes = corners(*centres.T, *(np.exp(d[:, 2:]) * sizes).T)
            boxes = boxes.clip(0, 1) if p.clip else boxes
            scores = conf[image].reshape(len(starts), -1)[:, label]
            order = falling(scores)[: np.sum(scores > p.confidence_threshold)]
            order = order[: p.nms_param.top_k] if p.nms_param.top_k > 0 else order
            kept = order[suppress(boxes[order], p.nms_param.nms_threshold, extra=extra)]
            found += [[image, label, scores[at], *boxes[at]] for at in kept]
        best = falling(np.array([row[2] for row in found]))[: p.keep_top_k]
        rows += [found[at] for at in best]
        counts.append(len(best))
    rows += [[0] * 7] * (len(loc) * p.keep_top_k - len(rows))
    return [np.array([[rows]]), np.reshape(counts, (-1, 1, 1, 1))]

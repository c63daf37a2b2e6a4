"""The layers that end a detector."""

from typing import Any

import numpy as np

from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.message import Message
from caffe2torch.reference.boxes import corners, falling, suppress
from caffe2torch.reference.forward import Context, computes


@computes("DetectionOutput")
def detection_output(
    layer: Context, loc: Array, conf: Array, priors: Array, *first_stage: Array
) -> Array:
    p = layer.fields.detection_output_param
    priors, variances = priors[0].reshape(2, -1, 4)
    rows = []
    for image in range(len(loc)):
        deltas = loc[image].reshape(len(priors), -1, 4)
        scores, starts = conf[image].reshape(len(priors), -1).copy(), priors
        if first_stage:
            objectness = first_stage[0][image].ravel()[1::2]
            scores[objectness < p.objectness_score] = np.arange(p.num_classes) == 0
        if len(first_stage) == 2:
            starts = _decode(p, priors, first_stage[1][image].reshape(-1, 4), variances)
        found = []
        for label in range(p.num_classes):
            if label != p.background_label_id:
                own = deltas[:, 0 if p.share_location else label]
                boxes = _decode(p, starts, own, variances)
                for at in _survivors(p, boxes, scores[:, label]):
                    found.append([image, label, scores[at, label], *boxes[at]])
        if 0 <= p.keep_top_k < len(found):
            best = falling(np.array([row[2] for row in found]))[: p.keep_top_k]
            found = [found[at] for at in sorted(best)]
        rows += found
    return _blob(rows, len(loc))


def _survivors(p: Message, boxes: Array, scores: Array) -> Array:
    order, nms = falling(scores), p.nms_param
    order = order[scores[order] > p.get("confidence_threshold", -np.inf)]
    if nms.get("top_k", -1) >= 0:
        order = order[: nms.top_k]
    kept = suppress(boxes[order], nms.nms_threshold, eta=nms.eta)
    return np.asarray(order[kept])


def _decode(p: Message, priors: Array, deltas: Array, variances: Array) -> Array:
    d = deltas if p.variance_encoded_in_target else deltas * variances
    left, top, right, bottom = priors.T
    w, h = right - left, bottom - top
    if p.code_type == "CENTER_SIZE":
        x, y = (left + right) / 2 + d[:, 0] * w, (top + bottom) / 2 + d[:, 1] * h
        return corners(x, y, np.exp(d[:, 2]) * w, np.exp(d[:, 3]) * h)
    units = np.stack([w, h, w, h], 1) if p.code_type == "CORNER_SIZE" else 1
    return np.asarray(priors + d * units)


@computes("Yolov3DetectionOutput")
def yolov3_detection_output(layer: Context, *maps: Array) -> Array:
    p = layer.fields.yolov3_detection_output_param
    biases, rows = np.array(p.biases, np.float32), []
    for index, x in enumerate(maps):
        images, _, height, width = x.shape
        v = x.reshape(images, p.num_box, -1, height, width).transpose(2, 0, 3, 4, 1)
        chance, stride = 1 / (1 + np.exp(-v)), p.anchors_scale[index]
        start = index * (len(p.mask) // p.mask_group_num)
        mask = np.array(p.mask[start : start + p.num_box])
        anchor_w, anchor_h = biases[2 * mask], biases[2 * mask + 1]
        row, column = np.indices((height, width), np.float32)[..., None]
        boxes = corners(
            (column + chance[0]) / width,
            (row + chance[1]) / height,
            np.exp(v[2]) * anchor_w / (width * stride),
            np.exp(v[3]) * anchor_h / (height * stride),
        )
        scores = np.moveaxis(chance[4] * chance[5:], 0, -1)
        for *at, label in np.argwhere(scores > p.confidence_threshold):
            rows.append([0, label + 1, scores[(*at, label)], *boxes[tuple(at)]])
    table = np.array(rows, np.float32).reshape(-1, 7)
    table = table[falling(table[:, 2])]
    kept = suppress(table[:, 3:], p.nms_threshold, drops_equal=True)
    return _blob(list(table[kept]), len(maps[0]))


def _blob(rows: list[Any], images: int) -> Array:
    nothing = [[image, -1, -1, -1, -1, -1, -1] for image in range(images)]
    return np.array([[rows or nothing]])

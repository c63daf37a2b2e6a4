"""The layers that end a detector."""

import math

import torch
from torch import Tensor, nn

from caffe2torch.runtime.boxes import (
    boxes_around,
    move_boxes,
    non_max_suppression,
    tile_boxes,
)


def detection_rows(image: int, labels: Tensor, scores: Tensor, boxes: Tensor) -> Tensor:
    columns = [torch.full_like(scores, image), labels.to(scores.dtype), scores]
    return torch.column_stack([*columns, boxes])


def detection_blob(rows: Tensor, images: int) -> Tensor:
    """1 x 1 x K x 7. Without any detection, each image gets its index and six -1."""
    if not len(rows):
        rows = rows.new_tensor([[image] + [-1] * 6 for image in range(images)])
    return rows[None, None]


class DetectionOutput(nn.Module):
    """SSD's decoding and suppression, class by class.

    Returns 1 x 1 x K x 7, with rows of image, class, score, xmin, ymin, xmax, ymax.
    Corners are shares of the image, and are not clipped.
    """

    def __init__(
        self,
        num_classes: int,
        confidence_threshold: float | None = None,
        top_k: int | None = None,
        nms_threshold: float = 0.3,
        eta: float = 1.0,
        keep_top_k: int | None = None,
        background: int | None = 0,
        code: str = "center_size",
        share_location: bool = True,
        use_variance: bool = True,
        objectness_threshold: float = 0.01,
    ) -> None:
        super().__init__()
        self.num_classes, self.background = num_classes, background
        self.confidence_threshold = confidence_threshold
        self.top_k, self.keep_top_k = top_k, keep_top_k  # for a class; for an image
        self.nms_threshold, self.eta = nms_threshold, eta
        self.code, self.use_variance = code, use_variance
        self.share_location = share_location
        self.objectness_threshold = objectness_threshold

    @torch.no_grad()
    def forward(
        self,
        loc: Tensor,
        conf: Tensor,
        priors: Tensor,
        objectness: Tensor | None = None,
        refinement: Tensor | None = None,
    ) -> Tensor:
        """The last two are RefineDet's: they rule out priors, and move them."""
        priors, variances = priors[0].reshape(2, -1, 4)
        shape = (len(loc), len(priors))
        loc = loc.reshape(*shape, 1 if self.share_location else self.num_classes, 4)
        loc = loc.expand(*shape, self.num_classes, 4)
        conf = conf.reshape(*shape, self.num_classes)
        if objectness is not None:
            empty = objectness.reshape(*shape, 2)[..., 1:] < self.objectness_threshold
            certain = conf.new_tensor([1] + [0] * (self.num_classes - 1))
            conf = torch.where(empty, certain, conf)
        rows = []
        for image in range(len(loc)):
            labels, at, scores = self.candidates(conf[image])
            boxes, spread = priors[at], variances[at]
            if refinement is not None:
                boxes = self.decode(boxes, refinement[image].reshape(-1, 4)[at], spread)
            boxes = self.decode(boxes, loc[image, at, labels], spread)
            kept = non_max_suppression(
                boxes, self.nms_threshold, self.keep_top_k, labels, eta=self.eta
            )
            kept = kept[labels[kept].argsort(stable=True)]
            rows.append(detection_rows(image, labels, scores, boxes)[kept])
        return detection_blob(torch.cat(rows), len(loc))

    def candidates(self, conf: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The class, prior and score of each class's `top_k`, by falling score."""
        threshold = self.confidence_threshold
        passes = conf.t() > (-math.inf if threshold is None else threshold)
        if self.background is not None:
            passes[self.background] = False
        labels, at = passes.nonzero().unbind(1)
        scores = conf[at, labels]
        order = scores.argsort(descending=True, stable=True)
        if self.top_k is not None and len(order) > self.top_k:
            grouped, places = labels[order].sort(stable=True)
            ranks = torch.arange(len(order), device=conf.device)
            ranks -= torch.searchsorted(grouped, grouped)
            order = order[places[ranks < self.top_k].sort().values]
        return labels[order], at[order], scores[order]

    def decode(self, priors: Tensor, deltas: Tensor, variances: Tensor) -> Tensor:
        if self.use_variance:
            deltas = deltas * variances
        if self.code == "center_size":
            return move_boxes(priors, deltas)
        if self.code == "corner_size":
            deltas = deltas * (priors[:, 2:] - priors[:, :2]).repeat(1, 2)
        return priors + deltas


class Yolov3DetectionOutput(nn.Module):
    """YOLOv3's decoding. `anchors` holds the widths and heights for each map.

    Returns 1 x 1 x K x 7, with rows of 0, class + 1, score, xmin, ymin, xmax, ymax.
    Corners are shares of the image. Give it one image at a time: as in Caffe, one
    suppression runs over all classes and images together.
    """

    def __init__(
        self,
        num_classes: int,
        anchors: tuple[tuple[tuple[float, float], ...], ...],
        strides: tuple[int, ...],
        confidence_threshold: float = 0.01,
        nms_threshold: float = 0.45,
    ) -> None:
        super().__init__()
        self.num_classes, self.anchors, self.strides = num_classes, anchors, strides
        self.confidence_threshold = confidence_threshold
        self.nms_threshold = nms_threshold

    @torch.no_grad()
    def forward(self, *maps: Tensor) -> Tensor:
        found = []
        for x, anchors, stride in zip(maps, self.anchors, self.strides, strict=True):
            size = x.new_tensor([x.shape[3], x.shape[2]])
            cells = tile_boxes(x.new_zeros(len(anchors), 4), x.shape[2:], (1, 1))
            x = x.permute(0, 2, 3, 1).reshape(len(x), len(cells), 5 + self.num_classes)
            sizes = x.new_tensor(anchors).repeat(len(cells) // len(anchors), 1)
            boxes = boxes_around(
                (cells[:, :2] + x[..., :2].sigmoid()) / size,
                x[..., 2:4].exp() * sizes / (size * stride),
            )
            scores = x[..., 4:5].sigmoid() * x[..., 5:].sigmoid()
            image, at, labels = torch.where(scores > self.confidence_threshold)
            scores, boxes = scores[image, at, labels], boxes[image, at]
            found.append(detection_rows(0, labels + 1, scores, boxes))
        rows = torch.cat(found)
        rows = rows[rows[:, 2].argsort(descending=True, stable=True)]
        kept = non_max_suppression(rows[:, 3:], self.nms_threshold, inclusive=True)
        return detection_blob(rows[kept], len(maps[0]))

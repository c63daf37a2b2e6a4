"""The ports of Darknet's YOLO."""

import torch
from torch import Tensor, nn

from caffe2torch.runtime.forks.ssd import detection_blob, detection_rows
from caffe2torch.runtime.layers.boxes import (
    boxes_around,
    tile_boxes,
)
from caffe2torch.runtime.layers.shapes import best_first
from caffe2torch.runtime.layers.suppression import non_max_suppression


class Reorg(nn.Module):
    """Trades size for channels in Darknet's order, which is not `pixel_unshuffle`'s."""

    def __init__(self, stride: int, reverse: bool = False) -> None:
        super().__init__()
        self.stride, self.reverse = stride, reverse

    def forward(self, x: Tensor) -> Tensor:
        (n, c, h, w), s = x.shape, self.stride
        if self.reverse:
            x = x.reshape(n, s, s, c // s**2, h, w).permute(0, 3, 4, 1, 5, 2)
            return x.reshape(n, c // s**2, h * s, w * s)
        x = x.reshape(n, c // s**2, h, s, w, s).permute(0, 3, 5, 1, 2, 4)
        return x.reshape(n, c * s**2, h // s, w // s)


class Region(nn.Module):
    """YOLOv2's activations. The result has the input's shape, but is laid out by row,
    column and box: four raw coordinates, the objectness, and the classes.
    """

    def __init__(self, num_classes: int, softmax: bool = True) -> None:
        super().__init__()
        self.num_classes, self.softmax = num_classes, softmax

    def forward(self, x: Tensor) -> Tensor:
        rows = x.permute(0, 2, 3, 1).reshape(-1, 5 + self.num_classes)
        classes = rows[:, 5:].softmax(1) if self.softmax else rows[:, 5:]
        return torch.cat([rows[:, :4], rows[:, 4:5].sigmoid(), classes], 1).view_as(x)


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
        every_box, every_score = [], []
        for x, anchors, stride in zip(maps, self.anchors, self.strides, strict=True):
            size = torch.stack([x.new_full((), x.shape[axis]) for axis in (3, 2)])
            cells = tile_boxes(x.new_zeros(len(anchors), 4), x.shape[2:], (1, 1))
            x = x.permute(0, 2, 3, 1).reshape(x.shape[0], -1, 5 + self.num_classes)
            sizes = x.new_tensor(anchors).repeat(cells.shape[0] // len(anchors), 1)
            boxes = boxes_around(
                (cells[:, :2] + x[..., :2].sigmoid()) / size,
                x[..., 2:4].exp() * sizes / (size * stride),
            )
            scores = x[..., 4:5].sigmoid() * x[..., 5:].sigmoid()
            every_box.append(boxes.flatten(0, 1))
            every_score.append(scores.flatten(0, 1))
        boxes, scores = torch.cat(every_box), torch.cat(every_score)
        at, labels = torch.where(scores > self.confidence_threshold)
        rows = detection_rows(0, labels + 1, scores[at, labels], boxes[at])
        rows = rows[best_first(rows[:, 2])]
        kept = non_max_suppression(rows[:, 3:], self.nms_threshold, inclusive=True)
        return detection_blob(rows[kept], maps[0].shape[0])

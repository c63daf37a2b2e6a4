"""SSD, and RefineDet after it."""

import math

import torch
from torch import Tensor, nn

from caffe2torch.runtime.layers.boxes import (
    boxes_around,
    move_boxes,
    non_max_suppression,
    tile_boxes,
)
from caffe2torch.runtime.layers.linear import align


class L2Norm(nn.Module):
    """Scales each sample, or each pixel of it, to a learned length.

    Caffe's backward pass applies the weight last, where the derivative has it first.
    The two part once the channels' weights differ, and this follows Caffe.
    """

    def __init__(
        self, channels: int = 1, across_spatial: bool = False, eps: float = 1e-10
    ) -> None:
        super().__init__()
        self.across_spatial, self.eps = across_spatial, eps
        self.weight = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        weight = align(self.weight, x, 1)
        if not x.requires_grad:
            return self.unit(x) * weight
        # Each difference is zero, and only carries a gradient.
        unit = self.unit(x.detach() + weight.detach() * (x - x.detach()))
        return unit.detach() * weight + (unit - unit.detach())

    def unit(self, x: Tensor) -> Tensor:
        dims = tuple(range(1, x.dim())) if self.across_spatial else 1
        return x * torch.rsqrt(x.square().sum(dims, keepdim=True) + self.eps)


class PriorGrid(nn.Module):
    """Repeats `boxes` (x and y from the cell's centre, width, height) over a map.

    Returns 1 x 2 x 4P: the corners as shares of the image, then their variances.
    Only the inputs' sizes are read, so the result is reused until they change.
    `step` and `image_size` give the height first.
    """

    def __init__(
        self,
        boxes: list[tuple[float, float, float, float]],
        variance: tuple[float, ...],
        step: tuple[float, float] | None,
        offset: float,
        clip: bool,
        image_size: tuple[int, int] | None,
    ) -> None:
        super().__init__()
        self.boxes, self.variance, self.clip = boxes, variance, clip
        self.step, self.offset, self.image_size = step, offset, image_size
        self.last: tuple[object, Tensor] | None = None

    def forward(self, x: Tensor, image: Tensor) -> Tensor:
        # A graph must hold the arithmetic. While one is traced, sizes are not ints.
        if torch.compiler.is_compiling() or not isinstance(x.shape[2], int):
            return self.priors(x, image)
        key, last = (x.shape[2:], image.shape[2:], x.dtype, x.device), self.last
        if last is None or last[0] != key:
            last = self.last = key, self.priors(x, image)
        return last[1].to(x.device, copy=True)

    def priors(self, x: Tensor, image: Tensor) -> Tensor:
        height, width = self.image_size or image.shape[2:]
        step = self.step or (height / x.shape[2], width / x.shape[3])
        dtype = torch.promote_types(x.dtype, torch.float32)
        cell = boxes_around(*x.new_tensor(self.boxes, dtype=dtype).chunk(2, 1))
        boxes = tile_boxes(cell, x.shape[2:], step, self.offset)
        x1, y1, x2, y2 = boxes.unbind(1)
        boxes = torch.stack([x1 / width, y1 / height, x2 / width, y2 / height], 1)
        if self.clip:
            boxes = boxes.clamp(0, 1)
        variances = boxes.new_tensor(self.variance).expand_as(boxes)
        return torch.stack([boxes, variances]).view(1, 2, -1).to(x.dtype)


class PriorBox(PriorGrid):
    """For each min size: a square, a larger one with a max size, then the ratios."""

    def __init__(
        self,
        min_sizes: tuple[int, ...],
        max_sizes: tuple[int, ...] = (),
        ratios: tuple[float, ...] = (),
        flip: bool = True,
        reduce_boxes: bool = False,
        variance: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2),
        step: tuple[float, float] | None = None,
        offset: float = 0.5,
        clip: bool = False,
        image_size: tuple[int, int] | None = None,
    ) -> None:
        boxes = []
        for index, size in enumerate(min_sizes):
            boxes += self.squares(size / 2 if reduce_boxes else size)
            if max_sizes:
                side = math.sqrt(size * max_sizes[index])
                boxes.append((0, 0, side, side))
            for root in map(math.sqrt, ratios):
                boxes.append((0, 0, size * root, size / root))
                if flip:
                    boxes.append((0, 0, size / root, size * root))
        super().__init__(boxes, variance, step, offset, clip, image_size)

    @staticmethod
    def squares(side: float) -> list[tuple[float, float, float, float]]:
        return [(0, 0, side, side)]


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

"""SSD, and RefineDet after it."""

import math

import torch
from torch import Tensor, nn

from caffe2torch.runtime.layers.boxes import (
    boxes_around,
    move_boxes,
    tile_boxes,
)
from caffe2torch.runtime.layers.linear import align
from caffe2torch.runtime.layers.precision import widened
from caffe2torch.runtime.layers.shapes import best_first
from caffe2torch.runtime.layers.suppression import non_max_suppression, survivors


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
        squares = widened(x).square().sum(dims, keepdim=True)
        return (x * torch.rsqrt(squares + self.eps)).to(x.dtype)


class PriorGrid(nn.Module):
    """Repeats `boxes` (x and y from the cell's centre, width, height) over a map.

    Returns 1 x 2 x 4P: the corners as shares of the image, then their variances.
    Only the inputs' sizes are read, so the result is reused until they change.
    `step` and `image_size` give the height first. So does each pair in an `offset` that
    lists several, and each box then appears at each.
    """

    def __init__(
        self,
        boxes: list[tuple[float, float, float, float]],
        variance: tuple[float, ...],
        step: tuple[float, float] | None,
        offset: float | tuple[tuple[float, float], ...],
        clip: bool,
        image_size: tuple[int, int] | None,
    ) -> None:
        super().__init__()
        self.boxes, self.variance, self.clip = boxes, variance, clip
        self.step, self.image_size = step, image_size
        self.offsets = offset if isinstance(offset, tuple) else [(offset, offset)]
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
        copies = [tile_boxes(cell, x.shape[2:], step, at) for at in self.offsets]
        x1, y1, x2, y2 = torch.stack(copies, 1).view(-1, 4).unbind(1)
        boxes = torch.stack([x1 / width, y1 / height, x2 / width, y2 / height], 1)
        if self.clip:
            boxes = boxes.clamp(0, 1)
        variances = boxes.new_tensor(self.variance).expand_as(boxes)
        return torch.stack([boxes, variances]).view(1, 2, -1).to(x.dtype)


class PriorBox(PriorGrid):
    """For each min size: a square, a larger one with a max size, then the ratios."""

    def __init__(
        self,
        min_sizes: tuple[float, ...],
        max_sizes: tuple[float, ...] = (),
        ratios: tuple[float, ...] = (),
        flip: bool = True,
        reduce_boxes: bool = False,
        variance: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2),
        step: tuple[float, float] | None = None,
        offset: float | tuple[tuple[float, float], ...] = 0.5,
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


def detection_rows(
    image: int | Tensor, labels: Tensor, scores: Tensor, boxes: Tensor
) -> Tensor:
    columns = [(torch.zeros_like(labels) + x).to(scores.dtype) for x in (image, labels)]
    return torch.cat([torch.stack([*columns, scores], -1), boxes], -1)


def detection_blob(rows: Tensor, images: int) -> Tensor:
    """1 x 1 x K x 7. Without any detection, each image gets its index and six -1."""
    blanks = rows.new_full((images, 1), -1)
    index = torch.arange(images, device=rows.device)[:, None].to(rows.dtype)
    blanks = torch.cat([index, blanks.expand(-1, 6)], 1)
    # Unlike an `if`, this can be traced.
    empty = torch.ones_like(rows[:, 0]).sum() == 0
    return torch.cat([rows, blanks[empty.expand(images)]])[None, None]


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
        shape = (loc.shape[0], priors.shape[0])
        loc = loc.reshape(*shape, 1 if self.share_location else self.num_classes, 4)
        conf = conf.reshape(*shape, self.num_classes)
        if objectness is not None:
            empty = objectness.reshape(*shape, 2)[..., 1:] < self.objectness_threshold
            certain = conf.new_tensor([1] + [0] * (self.num_classes - 1))
            conf = torch.where(empty, certain, conf)
        priors, variances = priors[:, None], variances[:, None]
        if refinement is not None:
            priors = self.decode(priors, refinement.reshape(*shape, 1, 4), variances)
        boxes = self.decode(priors, loc, variances)
        select = self.traced_rows if torch.compiler.is_compiling() else self.rows
        return detection_blob(select(boxes, conf), shape[0])

    def rows(self, boxes: Tensor, conf: Tensor) -> Tensor:
        """`boxes` is images x priors x classes x 4, perhaps with 1 for all classes."""
        rows = []
        for image, every in enumerate(boxes.expand(*conf.shape, 4)):
            labels, at, scores = self.candidates(conf[image])
            found = every[at, labels]
            kept = non_max_suppression(
                found, self.nms_threshold, self.keep_top_k, labels, eta=self.eta
            )
            kept = kept[labels[kept].argsort(stable=True)]
            rows.append(detection_rows(image, labels, scores, found)[kept])
        return torch.cat(rows)

    def traced_rows(self, boxes: Tensor, conf: Tensor) -> Tensor:
        """`rows` for all images at once, with no size that the data decides."""
        conf, boxes = conf.transpose(1, 2), boxes.transpose(1, 2)
        at = best_first(conf, self.top_k)
        scores = conf.gather(2, at)
        boxes = boxes.expand(*conf.shape, 4).gather(
            2, at[..., None].expand(*at.shape, 4)
        )
        images, labels = (torch.arange(n, device=at.device) for n in at.shape[:2])
        kept = survivors(
            boxes.flatten(0, 1),
            self.passes(scores).flatten(0, 1),
            self.nms_threshold,
            self.keep_top_k,
            eta=self.eta,
        ).reshape(at.shape[0], -1)
        labels = labels[:, None].expand_as(at)
        rows = detection_rows(images[:, None, None], labels, scores, boxes)
        if self.keep_top_k is not None:
            ranked = scores.flatten(1).masked_fill(~kept, -math.inf)
            best = best_first(ranked, self.keep_top_k)
            kept = kept & (torch.zeros_like(ranked).scatter(1, best, 1) > 0)
        return rows.reshape(-1, 7)[kept.flatten()]

    def passes(self, scores: Tensor) -> Tensor:
        """Which scores count. Their last axis but one is the class."""
        threshold = self.confidence_threshold
        passes = scores > (-math.inf if threshold is None else threshold)
        if self.background is not None:
            labels = torch.arange(self.num_classes, device=scores.device)
            passes &= labels[:, None] != self.background
        return passes

    def candidates(self, conf: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The class, prior and score of each class's `top_k`, by falling score."""
        labels, at = self.passes(conf.t()).nonzero().unbind(1)
        scores = conf[at, labels]
        order = best_first(scores)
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
            deltas = deltas * (priors[..., 2:] - priors[..., :2]).tile(2)
        return priors + deltas

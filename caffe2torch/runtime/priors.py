"""The default boxes of single-shot detectors."""

import math

import torch
from torch import Tensor, nn

from caffe2torch.runtime.boxes import boxes_around, tile_boxes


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


class DensePriorBox(PriorBox):
    """FaceBoxes' priors: squares are a pixel smaller, and sizes 32 and 64 are tiled."""

    @staticmethod
    def squares(side: float) -> list[tuple[float, float, float, float]]:
        shifts = (-16, -8, 0, 8) if side == 32 else (-16, 0) if side == 64 else (0,)
        return [(x, y, side - 1, side - 1) for y in shifts for x in shifts]


class PriorBoxClustered(PriorGrid):
    """One prior in each cell for each pair of width and height."""

    def __init__(
        self,
        widths: tuple[float, ...],
        heights: tuple[float, ...],
        variance: tuple[float, ...] = (0.1, 0.1, 0.2, 0.2),
        step: tuple[float, float] | None = None,
        offset: float = 0.5,
        clip: bool = False,
        image_size: tuple[int, int] | None = None,
    ) -> None:
        boxes = [(0.0, 0.0, *size) for size in zip(widths, heights, strict=True)]
        super().__init__(boxes, variance, step, offset, clip, image_size)

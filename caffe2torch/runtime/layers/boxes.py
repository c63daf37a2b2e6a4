"""Box arithmetic. A box is a last axis of xmin, ymin, xmax, ymax."""

import torch
from torch import Tensor


def tile_boxes(
    boxes: Tensor,
    size: torch.Size,
    step: tuple[float, float],
    offset: tuple[float, float] = (0, 0),
) -> Tensor:
    """The boxes, moved to each cell of a map in turn, row by row."""
    ys, xs = (
        (torch.arange(count, dtype=boxes.dtype, device=boxes.device) + start) * stride
        for count, stride, start in zip(size, step, offset, strict=True)
    )
    x, y = torch.meshgrid(xs, ys, indexing="xy")
    return (torch.stack([x, y, x, y], 2).view(-1, 1, 4) + boxes).view(-1, 4)


def boxes_around(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def move_boxes(boxes: Tensor, deltas: Tensor, margin: int = 0) -> Tensor:
    """Shift by a share of each side, and scale by the exponent of the other deltas.

    `margin` is added to each side: 1 where corners count whole pixels.
    """
    sizes = boxes[..., 2:] - boxes[..., :2] + margin
    centres = boxes[..., :2] + sizes / 2 + deltas[..., :2] * sizes
    return boxes_around(centres, deltas[..., 2:].exp() * sizes)


def pairwise_iou(a: Tensor, b: Tensor, margin: int = 0) -> Tensor:
    """Intersection over union of each box of `a` (rows) with each of `b` (columns)."""
    # One contiguous row for each coordinate lets the CPU vectorise all that follows.
    a = a.movedim(-1, 0).contiguous()[..., None]
    b = b.movedim(-1, 0).contiguous()[..., None, :]
    a_end, b_end = a[2:] + margin, b[2:] + margin
    sides = torch.minimum(a_end, b_end).sub_(torch.maximum(a[:2], b[:2])).relu_()
    shared = sides[0] * sides[1]
    union = (a_end - a[:2]).prod(0) + (b_end - b[:2]).prod(0)
    return shared.div_(union.sub_(shared)).nan_to_num_()

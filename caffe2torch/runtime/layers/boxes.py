"""Box arithmetic. A box is a last axis of xmin, ymin, xmax, ymax."""

import torch
from torch import Tensor


def tile_boxes(
    boxes: Tensor, size: torch.Size, step: tuple[float, float], offset: float = 0.0
) -> Tensor:
    """The boxes, moved to each cell of a map in turn, row by row."""
    ys, xs = (
        (torch.arange(count, dtype=boxes.dtype, device=boxes.device) + offset) * stride
        for count, stride in zip(size, step, strict=True)
    )
    x, y = torch.meshgrid(xs, ys, indexing="xy")
    return (torch.stack([x, y, x, y], 2).view(-1, 1, 4) + boxes).view(-1, 4)


def boxes_around(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def move_boxes(boxes: Tensor, deltas: Tensor, margin: int = 0) -> Tensor:
    """Shift by a share of each side, and scale by the exponent of the other deltas.

    `margin` is added to each side: 1 where corners count whole pixels.
    """
    sizes = boxes[:, 2:] - boxes[:, :2] + margin
    centres = boxes[:, :2] + sizes / 2 + deltas[:, :2] * sizes
    return boxes_around(centres, deltas[:, 2:].exp() * sizes)


def pairwise_iou(a: Tensor, b: Tensor, margin: int = 0) -> Tensor:
    """Intersection over union of each box of `a` (rows) with each of `b` (columns)."""
    # One contiguous row for each coordinate lets the CPU vectorise all that follows.
    a, b = a.T.contiguous()[:, :, None], b.T.contiguous()[:, None]
    a_end, b_end = a[2:] + margin, b[2:] + margin
    sides = torch.minimum(a_end, b_end).sub_(torch.maximum(a[:2], b[:2])).relu_()
    shared = sides[0] * sides[1]
    union = (a_end - a[:2]).prod(0) + (b_end - b[:2]).prod(0)
    return shared.div_(union.sub_(shared)).nan_to_num_()


def non_max_suppression(
    boxes: Tensor,
    threshold: float,
    limit: int | None = None,
    labels: Tensor | None = None,
    margin: int = 0,
    eta: float = 1.0,
    inclusive: bool = False,
) -> Tensor:
    """The indices of the first `limit` boxes that greedy suppression keeps.

    Boxes come best first. One is dropped if its IoU with a kept box of its label is
    above `threshold`, or with `inclusive` equal to it. Each kept box multiplies its
    label's threshold by `eta`, for as long as that is above 0.5.
    """
    boxes, indices = boxes.float(), torch.arange(len(boxes), device=boxes.device)
    exceeds = torch.ge if inclusive else torch.gt
    if eta < 1:
        thresholds = boxes.new_tensor([threshold] + [eta] * len(boxes)).cumprod(0)
        thresholds = thresholds[: int((thresholds > 0.5).sum()) + 1]
    kept = indices[:0]
    # Blocks bound the memory, and spare the boxes that come after the limit is met.
    for block in torch.split(indices, 128):
        rivals = torch.cat([kept, block])
        ahead = rivals[:, None] < block
        if labels is not None:
            ahead &= labels[rivals, None] == labels[block]
        overlap = pairwise_iou(boxes[rivals], boxes[block], margin)
        clash = (exceeds(overlap, threshold) & ahead).float()
        # A box's fate rests only on those ahead, so judging the whole block again and
        # again settles on the greedy result, mostly within a few rounds.
        alive = boxes.new_ones(len(rivals))
        while True:
            if eta < 1:
                count = ahead[alive > 0].sum(0).clamp(max=len(thresholds) - 1)
                clash = (exceeds(overlap, thresholds[count]) & ahead).float()
            verdict = (alive @ clash == 0).float()
            if torch.equal(verdict, alive[len(kept) :]):
                break
            alive[len(kept) :] = verdict
        kept = rivals[alive > 0]
        if limit is not None and len(kept) >= limit:
            break
    return kept[:limit]

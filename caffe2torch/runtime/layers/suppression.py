"""Greedy suppression of boxes: eagerly, in a traced graph, and in ONNX."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from caffe2torch.runtime.layers.boxes import pairwise_iou


def non_max_suppression(
    boxes: Tensor,
    threshold: float,
    limit: int | None = None,
    labels: Tensor | None = None,
    margin: int = 0,
    eta: float = 1.0,
    inclusive: bool = False,
    overlap: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> Tensor:
    """The indices of the first `limit` boxes that greedy suppression keeps.

    Boxes come best first. One is dropped if its IoU with a kept box of its label is
    above `threshold`, or with `inclusive` equal to it. Each kept box multiplies its
    label's threshold by `eta`, for as long as that is above 0.5. `overlap` stands in
    for `pairwise_iou`. Where a graph is traced, call `survivors` with a row for each
    label in place of `labels`.
    """
    if torch.jit.is_tracing():  # type: ignore[attr-defined,no-untyped-call]
        raise RuntimeError("A TorchScript trace would fix the boxes. Use torch.export.")
    if labels is None and torch.compiler.is_compiling():
        every = torch.ones_like(boxes[None, :, 0], dtype=torch.bool)
        rules = threshold, limit, margin, eta, inclusive, overlap
        return survivors(boxes[None], every, *rules)[0].nonzero()[:, 0]
    boxes, indices = boxes.float(), torch.arange(len(boxes), device=boxes.device)
    measure = overlap or (lambda a, b: pairwise_iou(a, b, margin))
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
        shares = measure(boxes[rivals], boxes[block])
        clash = (exceeds(shares, threshold) & ahead).float()
        # A box's fate rests only on those ahead, so judging the whole block again and
        # again settles on the greedy result, mostly within a few rounds.
        alive = boxes.new_ones(len(rivals))
        while True:
            if eta < 1:
                count = ahead[alive > 0].sum(0).clamp(max=len(thresholds) - 1)
                clash = (exceeds(shares, thresholds[count]) & ahead).float()
            verdict = (alive @ clash == 0).float()
            if torch.equal(verdict, alive[len(kept) :]):
                break
            alive[len(kept) :] = verdict
        kept = rivals[alive > 0]
        if limit is not None and len(kept) >= limit:
            break
    return kept[:limit]


def survivors(
    boxes: Tensor,
    alive: Tensor,
    threshold: float,
    limit: int | None = None,
    margin: int = 0,
    eta: float = 1.0,
    inclusive: bool = False,
    overlap: Callable[[Tensor, Tensor], Tensor] | None = None,
) -> Tensor:
    """`non_max_suppression` for a traced graph, as flags, of each row on its own.

    `boxes` is rows x count x 4, and `alive` flags those that take part.
    """
    # A spare box that is not alive keeps every axis from being empty.
    boxes = torch.cat([boxes.float(), boxes.new_zeros(boxes.shape[0], 1, 4).float()], 1)
    alive = torch.cat([alive, alive.new_zeros(alive.shape[0], 1)], 1)
    most = 2**31 - 1 if limit is None else limit
    measure = overlap or (lambda a, b: pairwise_iou(a, b, margin))
    if (
        torch.onnx.is_in_onnx_export()
        and not overlap
        and eta == 1
        and 0 < threshold <= 1
    ):
        # ONNX drops only above the threshold. This is the float32 just below it.
        threshold *= 1 - inclusive * 2**-24
        return onnx_survivors(boxes, alive, threshold, most, margin)[:, :-1]

    def goes_on(alive: Tensor, kept: Tensor, worst: Tensor, bar: Tensor) -> Tensor:
        return alive.any()

    def keep_best(
        alive: Tensor, kept: Tensor, worst: Tensor, bar: Tensor
    ) -> tuple[Tensor, ...]:
        alive = alive & (kept.sum(1, keepdim=True) < most)
        best = alive & (alive.cumsum(1) == 1)
        box = boxes.where(best[..., None], 0).sum(1, keepdim=True)
        worst = torch.maximum(worst, measure(box, boxes).squeeze(1))
        bar = torch.where(bar > 0.5, bar * eta, bar)
        clear = worst < bar if inclusive else worst <= bar
        return alive & ~best & clear, kept | best, worst, bar

    worst = torch.zeros_like(alive, dtype=torch.float32)
    state = (alive, torch.zeros_like(alive), worst, worst.new_full((), threshold))
    loop: Any = torch.while_loop
    kept: Tensor = loop(goes_on, keep_best, state)[1]
    return kept[:, :-1]


def onnx_survivors(
    boxes: Tensor, alive: Tensor, threshold: float, limit: int, margin: int
) -> Tensor:
    """`survivors` by ONNX's own operator, which every runtime has a kernel for."""
    count = alive.shape[1]
    # ONNX would turn a box that is inside out. To Caffe it is empty.
    starts = boxes[..., :2]
    boxes = torch.cat([starts, torch.maximum(starts, boxes[..., 2:] + margin)], 2)
    ranks = alive.float() * torch.arange(count, 0, -1, device=alive.device).float()
    settings = (torch.tensor([x]) for x in (limit, float(threshold), 0.5))
    unknown: Any = alive.sum().item()  # a size that only the data tells
    chosen = torch.onnx.ops.symbolic(
        "NonMaxSuppression",
        [boxes, ranks[:, None], *settings],
        dtype=torch.long,
        shape=[unknown, 3],
    )
    places = chosen[:, 0] * count + chosen[:, 2]
    kept = torch.zeros_like(ranks).flatten().scatter(0, places, (places >= 0).float())
    return kept.view_as(ranks) > 0

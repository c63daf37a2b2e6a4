"""Losses for classification, segmentation, saliency and edges."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def scores_by_class(scores: Tensor, target: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """Scores as (batch, classes, positions), and labels as (batch, positions)."""
    batch, classes = math.prod(scores.shape[:dim]), scores.shape[dim]
    if target.numel() * classes != scores.numel():
        raise ValueError(
            f"scores {tuple(scores.shape)} and target {tuple(target.shape)} "
            "do not match"
        )
    return scores.reshape(batch, classes, -1), target.reshape(batch, -1).long()


def reduce_costs(costs: Tensor, counted: Tensor, normalization: str) -> Tensor:
    """The sum of the `counted` costs, over Caffe's divisor, which is never 0."""
    wide = torch.promote_types(costs.dtype, torch.float32)
    total = costs.where(counted, 0).sum(dtype=wide)
    if normalization == "valid":
        return total / counted.sum().clamp(min=1)
    sizes = {"full": costs.numel(), "batch_size": costs.shape[0], "none": 1}
    return total / sizes[normalization]


def with_gradient_of(value: Tensor, other: Tensor) -> Tensor:
    """`value` going forward, and `other` going backward."""
    return value.detach() + (other - other.detach())


def softmax_loss(
    logits: Tensor,
    target: Tensor,
    ignore_index: int | None = None,
    normalization: str = "valid",
    dim: int = 1,
    weight: Tensor | None = None,
) -> Tensor:
    """Caffe's SoftmaxWithLoss. Labels may be floats, and may keep a class axis of 1.

    `normalization` picks the divisor: the "valid" labels, the "full" count, the
    "batch_size", or "none". If every label is ignored, the loss is 0. `weight` has a
    factor for each class, and leaves the divisor alone.
    """
    scores, labels = scores_by_class(logits, target, dim)
    ignored = -(2**62) if ignore_index is None else ignore_index
    counted = labels != ignored
    costs = F.cross_entropy(scores, labels, ignore_index=ignored, reduction="none")
    # Caffe caps a label's cost at -log(FLT_MIN), yet keeps its whole gradient.
    costs = with_gradient_of(costs.clamp(max=87.336544), costs)
    if weight is not None:
        costs = costs * weight[labels * counted]
    return reduce_costs(costs, counted, normalization)


class SoftmaxLoss(nn.Module):
    """`softmax_loss` as a layer."""

    def __init__(
        self,
        ignore_index: int | None = None,
        normalization: str = "valid",
        dim: int = 1,
        class_weights: tuple[float, ...] = (),
    ) -> None:
        super().__init__()
        self.ignore_index, self.normalization = ignore_index, normalization
        self.dim, self.class_weights = dim, class_weights

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        weight = logits.new_tensor(self.class_weights) if self.class_weights else None
        return softmax_loss(
            logits, target, self.ignore_index, self.normalization, self.dim, weight
        )


def pspnet_loss(
    main: Tensor,
    aux: Tensor,
    target: Tensor,
    alpha: float = 0.4,
    ignore_index: int = 255,
) -> Tensor:
    """The softmax loss of `main`, plus `alpha` times that of `aux`.

    `target` holds class numbers, as (N, H, W) integers or (N, 1, H, W) floats.
    """
    for logits in (main, aux):
        size = logits.shape[2:]
        if target.shape not in ((len(logits), *size), (len(logits), 1, *size)):
            raise ValueError(
                f"logits {tuple(logits.shape)} and target {tuple(target.shape)} "
                "do not match"
            )
    main_loss, aux_loss = (softmax_loss(x, target, ignore_index) for x in (main, aux))
    return main_loss + alpha * aux_loss


def _as_fraction(mask: Tensor) -> Tensor:
    """A mask in 0..1: uint8 is read as 0..255."""
    if mask.dtype == torch.uint8:
        return mask / 255
    if ((mask < -1e-3) | (mask > 1.001)).any():  # resizing rounds a little
        raise ValueError(
            f"the target must be in 0..1, not {mask.min():g}..{mask.max():g}. Divide "
            "a mask of 0 and 255 by 255, or pass it as uint8"
        )
    return mask


def as_float_pair(prediction: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Both in one float type, wide enough to sum an image, once the shapes agree."""
    if prediction.shape != target.shape:
        raise ValueError(
            f"prediction {tuple(prediction.shape)} and target {tuple(target.shape)} "
            "do not match"
        )
    dtype = torch.promote_types(prediction.dtype, torch.float32)
    return prediction.to(dtype), target.to(dtype)


def iou_loss(pred: Tensor, target: Tensor) -> Tensor:
    """The batch's mean of 1 - intersection / union, for probabilities and masks.

    An empty prediction of an empty mask costs 0.
    """
    if target.dtype != torch.uint8 or target.max() > 1:  # bytes may be 0/1 too
        target = _as_fraction(target)
    pred, target = (x.reshape(len(x), -1) for x in as_float_pair(pred, target))
    intersection = (pred * target).sum(dim=1)
    union = pred.sum(dim=1) + target.sum(dim=1) - intersection
    return ((union - intersection) / union.masked_fill(union == 0, 1)).mean()


def edge_loss(logits: Tensor, target: Tensor, reduction: str = "sum") -> Tensor:
    """EGNet's class-balanced cross-entropy. `target` is 0..1 floats or 0..255 uint8.

    Above 0.5 is an edge, exactly 0 is background, and the rest is ignored.
    """
    logits, target = as_float_pair(logits, _as_fraction(target))
    edges, background = (target > 0.5).to(target.dtype), (target == 0).to(target.dtype)
    p, q = edges.sum(), background.sum()
    weight = (q * edges + 1.1 * p * background) / (p + q).clamp(min=1)
    return F.binary_cross_entropy_with_logits(
        logits, edges, weight, reduction=reduction
    )


def egnet_loss(
    edge_logits: Sequence[Tensor],
    saliency_logits: Sequence[Tensor],
    edge: Tensor,
    mask: Tensor,
    n_ave_grad: int = 10,
    soft_mask: bool = False,
) -> Tensor:
    """EGNet's loss, summed over side outputs and divided by `n_ave_grad` batches.

    Saliency is scored against `mask > 0`, or with `soft_mask` against the mask itself.
    """
    target = _as_fraction(mask) if soft_mask else mask > 0
    terms = [edge_loss(logits, edge) for logits in edge_logits] + [
        F.binary_cross_entropy_with_logits(
            *as_float_pair(logits, target), reduction="sum"
        )
        for logits in saliency_logits
    ]
    return torch.stack(terms).sum() / (n_ave_grad * len(mask))


def edges_from_mask(mask: Tensor) -> Tensor:
    """1.0 where the central-difference gradient of `mask > 0.5` is not zero, else 0.0.

    The last two axes are the image's. At its border the difference is one-sided.
    """
    solid = (mask > 0.5).float().reshape(-1, *mask.shape[-2:])
    padded = F.pad(solid, (1, 1, 1, 1), mode="replicate")
    vertical = padded[:, 2:, 1:-1] != padded[:, :-2, 1:-1]
    horizontal = padded[:, 1:-1, 2:] != padded[:, 1:-1, :-2]
    dtype = mask.dtype if mask.is_floating_point() else torch.float32
    return (vertical | horizontal).reshape(mask.shape).to(dtype)

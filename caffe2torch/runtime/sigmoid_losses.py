"""Loss layers that score each logit on its own, as for saliency and edges."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.labels import counted_labels
from caffe2torch.runtime.losses import as_float_pair, reduce_costs, with_gradient_of


class SigmoidLoss(nn.Module):
    """Binary cross-entropy of logits, summed, and by default divided by the batch size.

    With `class_weights`, for labels 0 and 1, no other label adds to the loss, though
    with `train_others` it still gets its gradient. `balanced` also weights each class
    by the other's share of the picture.
    """

    def __init__(
        self,
        ignore: tuple[int, ...] = (),
        normalization: str = "batch_size",
        class_weights: tuple[float, float] | None = None,
        balanced: bool = False,
        train_others: bool = False,
    ) -> None:
        super().__init__()
        self.ignore, self.normalization = ignore, normalization
        self.class_weights, self.balanced = class_weights, balanced
        self.train_others = train_others

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        batch = len(logits)
        x, target = as_float_pair(logits.reshape(batch, -1), target.reshape(batch, -1))
        costs = F.binary_cross_entropy_with_logits(x, target, reduction="none")
        if self.class_weights is None:
            counted = counted_labels(target.long(), self.ignore)
            return reduce_costs(costs, counted, self.normalization)
        members = torch.stack([target == 0, target == 1], dim=1)
        sums = costs[:, None].where(members, 0).sum(2)
        if self.balanced:
            counts = members.sum(2).to(sums.dtype)
            sums = sums * counts.flip(1) / counts.sum(1, keepdim=True)
        total = (sums * sums.new_tensor(self.class_weights)).sum()
        if self.train_others:
            others = costs.where(~members.any(1), 0).sum()
            total = with_gradient_of(total, total + others)
        return total / batch


class MultiLabelEdgeLoss(nn.Module):
    """CASENet's class-balanced loss, for edges that belong to several classes.

    `target` holds 32 bits a value, as int32 or as the float32 with those bits. Bit
    k % 32 of channel k // 32 is class k, and the very last bit marks an ignored pixel.
    """

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        if target.element_size() != 4 or target.shape[2:] != logits.shape[2:]:
            raise ValueError(
                f"logits {tuple(logits.shape)} need a float32 or int32 target of their "
                f"size, not {target.dtype} {tuple(target.shape)}"
            )
        words = target.detach().view(torch.int32).flatten(2)
        classes = torch.arange(logits.shape[1], device=logits.device)
        bits = (words[:, classes // 32] >> (classes % 32)[:, None]) & 1
        x, labels = as_float_pair(logits.flatten(2), bits)
        counted = words[:, -1:] >= 0
        edges = counted & (words != 0).any(1, keepdim=True)
        pixels = counted.sum(2, keepdim=True).clamp(min=1)
        share = edges.sum(2, keepdim=True).to(x.dtype) / pixels
        weight = counted * torch.where(bits == 1, 1 - share, share)
        total = F.binary_cross_entropy_with_logits(x, labels, weight, reduction="sum")
        return total / len(x)

"""Loss layers that score each logit on its own, as for saliency and edges."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.labels import counted_labels
from caffe2torch.runtime.losses import as_float_pair, reduce_costs, with_gradient_of


class SigmoidLoss(nn.Module):
    """Binary cross-entropy of logits, summed, and by default divided by the batch size.

    With `class_weights`, for labels 0 and 1, no other label adds to the loss, though
    with `train_others` it still gets its gradient. `balanced` also weights each class
    by the other's share of the image.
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
        batch = logits.shape[0]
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

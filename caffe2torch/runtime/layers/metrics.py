"""Layers that score predictions, and have no gradient."""

import torch
from torch import Tensor, nn

from caffe2torch.runtime.layers.labels import checked_labels, counted_labels
from caffe2torch.runtime.losses import scores_by_class


class Accuracy(nn.Module):
    """The share of labels that are among the `top_k` scores. A tie counts as a miss.

    With `last_wins`, a tie goes to the highest class instead, and a label that is no
    class is a miss, not an error. With `absent`, a second result holds the share for
    each class, or that number for a class without labels.
    """

    def __init__(
        self,
        top_k: int = 1,
        ignore: tuple[int, ...] = (),
        dim: int = 1,
        last_wins: bool = False,
        absent: float | None = None,
    ) -> None:
        super().__init__()
        self.top_k, self.ignore, self.dim = top_k, ignore, dim
        self.last_wins, self.absent = last_wins, absent

    def forward(self, scores: Tensor, target: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        scores, labels = scores_by_class(scores.detach(), target, self.dim)
        counted = counted_labels(labels, self.ignore)
        classes = torch.arange(scores.shape[1], device=scores.device)[:, None]
        if not self.last_wins:
            checked_labels(labels * counted, len(classes))
        labels = labels[:, None]
        own = scores.gather(1, labels.clamp(0, len(classes) - 1))
        wins_ties = classes > labels if self.last_wins else classes != labels
        ahead = (scores > own) | (scores == own) & wins_ties
        members = (classes == labels) & counted[:, None]
        hits = (members & (ahead.sum(1, keepdim=True) < self.top_k)).sum((0, 2))
        overall = hits.sum() / counted.sum().clamp(min=1)
        if self.absent is None:
            return overall
        return overall, (hits / members.sum((0, 2))).nan_to_num(self.absent)

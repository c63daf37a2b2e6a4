"""DeepLab, in its first and second versions."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.labels import checked_labels, counted_labels
from caffe2torch.runtime.layers.normalization import SummingBatchNorm
from caffe2torch.runtime.layers.precision import widened
from caffe2torch.runtime.losses import scores_by_class, softmax_loss


class WeightedMeanSoftmaxLoss(nn.Module):
    """DeepLab v1's softmax loss, which is divided by the sum of the labels' weights."""

    def __init__(
        self, ignore: tuple[int, ...] = (), class_weights: tuple[float, ...] = ()
    ) -> None:
        super().__init__()
        self.ignore, self.class_weights = ignore, class_weights

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        classes, labels = logits.shape[1], target.long()
        counted = counted_labels(labels, self.ignore)
        labels = checked_labels(labels * counted, classes)
        weight = logits.new_tensor(self.class_weights or (1.0,) * classes)
        total = softmax_loss(logits, labels.where(counted, -1), -1, "none", 1, weight)
        divisor = (weight[labels] * counted).sum(dtype=total.dtype)
        return (total / divisor).reshape(1, 1, 1, 1)


class SegAccuracy(nn.Module):
    """Pixel accuracy, mean recall of the classes present, and mean IoU of all classes.

    The counts start anew every `window` calls; if that is None, they never do.
    """

    confusion: Tensor

    def __init__(
        self, channels: int, ignore: tuple[int, ...] = (), window: int | None = 1
    ) -> None:
        super().__init__()
        self.ignore, self.window, self.calls = ignore, window, 0
        counts = torch.zeros(channels, channels, dtype=torch.long)
        self.register_buffer("confusion", counts, persistent=False)

    def forward(self, scores: Tensor, target: Tensor) -> Tensor:
        scores, labels = scores_by_class(scores.detach(), target, 1)
        classes, counted = scores.shape[1], counted_labels(labels, self.ignore)
        guesses = classes - 1 - scores.flip(1).argmax(1)  # a tie goes to the highest
        cells = checked_labels(labels * counted, classes) * classes + guesses
        counts = self.confusion
        if self.window:
            if not self.calls:
                counts.zero_()
            self.calls = (self.calls + 1) % self.window
        counts.view(-1).index_add_(0, cells.flatten(), counted.flatten().long())
        hits, actual = counts.diagonal(), counts.sum(1)
        accuracy, recall = hits.sum() / actual.sum(), (hits / actual).nanmean()
        iou = (hits / (actual + counts.sum(0) - hits)).nan_to_num(1).mean()
        return torch.stack([accuracy, recall, iou]).nan_to_num(0).reshape(1, 1, 1, 3)


class AdaptingBatchNorm(SummingBatchNorm):
    """Keeps its mean, but under `train()` takes the batch's spread about that mean."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training or self.always_batch):
            return super().forward(x)
        mean = self.running_mean.clone()
        rows = x.detach().transpose(0, 1).flatten(1)
        squares, count = widened(rows - mean[:, None]).square(), rows.shape[1]
        variance = squares.mean(dim=1).to(mean.dtype)
        if self.training:
            self.track(mean, variance * (count / max(count - 1, 1)), count)
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)

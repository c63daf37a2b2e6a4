"""caffe_ocr and crnn.caffe."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class SequenceMarks(nn.Module):
    """Time x batch marks for an LSTM: 0 at the first step, and then 1."""

    marks: Tensor

    def __init__(self, steps: int, batch_size: int) -> None:
        super().__init__()
        marks = F.pad(torch.ones(steps - 1, batch_size), (0, 0, 1, 0))
        self.register_buffer("marks", marks, persistent=False)

    def forward(self) -> Tensor:
        return self.marks.clone()


def packed_rows(values: Tensor, kept: Tensor) -> Tensor:
    """Each row's kept values, moved to its front. The rest is -1."""
    places = kept.long().cumsum(1) * kept  # the others all go to a spare first column
    blank = F.pad(torch.full_like(values, -1), (1, 0))
    return blank.scatter(1, places, values)[:, 1:]


class CTCGreedyDecoder(nn.Module):
    """From T x N x classes to each line's classes, N x T x 1 x 1, filled up with -1."""

    def __init__(self, blank: int = 0, merge_repeated: bool = True) -> None:
        super().__init__()
        self.blank, self.merge_repeated = blank, merge_repeated

    def lines(self, scores: Tensor) -> Tensor:
        best = scores.argmax(2).T
        kept = best != self.blank
        if self.merge_repeated:
            kept = kept & (best != F.pad(best, (1, 0), value=-1)[:, :-1])
        return packed_rows(best, kept)

    def forward(self, scores: Tensor) -> Tensor:
        # Half precision cannot hold a large class.
        dtype = torch.promote_types(scores.dtype, torch.float32)
        return self.lines(scores).to(dtype)[:, :, None, None]


class CTCAccuracy(CTCGreedyDecoder):
    """1 minus the mean relative edit distance, and the share of lines that match."""

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:  # type: ignore[override]
        found, labels = self.lines(scores), labels.flatten(1).long()
        ended = (labels < 0).long().cumsum(1) > 0
        labels = packed_rows(labels, ~ended & (labels != self.blank))
        # The distance from the labels so far to each start of the line.
        steps = torch.arange(found.shape[1] + 1, device=found.device)
        gaps = steps[:, None] - steps
        gaps = gaps.where(gaps >= 0, found.shape[1] + labels.shape[1] + 1)
        table = steps.expand(found.shape[0], -1)
        for label in labels[..., None].unbind(1):
            best = torch.minimum(table[:, 1:] + 1, table[:, :-1] + (found != label))
            best = torch.cat([table[:, :1] + 1, best], 1)
            table = torch.where(label < 0, table, (best[:, None] + gaps).amin(2))
        length = (found >= 0).sum(1, keepdim=True)
        distance = table.gather(1, length)
        longer = torch.maximum(length, (labels >= 0).sum(1, keepdim=True))
        rates = [
            1 - distance / longer.clamp(min=1),
            ((distance == 0) & (longer > 0)).float(),
        ]
        return torch.cat(rates, 1).mean(0).to(scores.dtype).view(1, 2, 1, 1)


class DenseLayers(nn.ModuleList):
    """DenseNet's block: each step adds `growth` channels, made from all before it."""

    def __init__(
        self,
        in_channels: int,
        count: int,
        growth: int,
        bottleneck: bool = False,
        momentum: float = 0.1,
    ) -> None:
        super().__init__()
        convs = [(4 * growth, 1), (growth, 3)] if bottleneck else [(growth, 3)]
        for index in range(count):
            step, width = nn.Sequential(), in_channels + index * growth
            for outputs, side in convs:
                step.append(nn.BatchNorm2d(width, momentum=momentum)).append(nn.ReLU())
                step.append(nn.Conv2d(width, outputs, side, 1, side // 2, bias=False))
                width = outputs
            self.append(step)

    def forward(self, x: Tensor) -> Tensor:
        for step in self:
            x = torch.cat([x, step(x)], 1)
        return x

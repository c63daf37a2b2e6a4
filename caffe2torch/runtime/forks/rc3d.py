"""R-C3D. A span of time is taken as a box that is one pixel high."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.forks.faster_rcnn import Proposal, ROIPooling


class SpanProposal(nn.Module):
    """Proposals in one video: K x 3 (0, first frame, last frame), and K x 1 scores."""

    def __init__(
        self,
        scales: tuple[float, ...],
        stride: float,
        min_size: int = 8,
        nms_threshold: float = 0.7,
    ) -> None:
        super().__init__()
        self.boxes = OneRowProposal(
            ((8, 1),), scales, stride, 8, min_size, nms_threshold=nms_threshold
        )

    def forward(self, scores: Tensor, deltas: Tensor) -> tuple[Tensor, Tensor]:
        scores, deltas = (x.flatten(2)[:, :, None] for x in (scores, deltas))
        deltas = torch.stack([deltas, torch.zeros_like(deltas)], 2).flatten(1, 2)
        frames = torch.ones_like(scores[0, 0], dtype=torch.float32).sum(1)
        size = F.pad(frames * self.boxes.stride, (1, 1), value=1)
        regions, best = self.boxes(scores, deltas, size)
        return regions[:, [0, 1, 3]], best[:, None]


class OneRowProposal(Proposal):
    """Proposals in an image of one row, of which only the width must be large."""

    def is_large(self, boxes: Tensor, scale: Tensor) -> Tensor:
        return boxes[:, 2] - boxes[:, 0] + 1 >= self.min_size


class SpanPooling(nn.Module):
    """The maximum over bins of each span, and of the first 7x7 pixels of its frames."""

    def __init__(self, size: tuple[int, int, int], scale: float = 1.0) -> None:
        super().__init__()
        self.space, self.time = ROIPooling(size[1:]), ROIPooling((1, size[0]), scale)

    def forward(self, x: Tensor, spans: Tensor) -> Tensor:
        videos, channels, length = x.shape[:3]
        frame = torch.arange(videos * length, dtype=torch.float32, device=x.device)
        whole = F.pad(F.pad(frame[:, None], (0, 2)), (0, 2), value=6)
        frames = self.space(x.transpose(1, 2).flatten(0, 1), whole)
        rows = frames.reshape(videos, length, -1).mT[:, :, None]
        regions = F.pad(spans, (0, 1))[:, [0, 1, 3, 2, 3]]
        pooled: Tensor = self.time(rows, regions)
        bins = pooled.reshape(-1, channels, *self.space.size, self.time.size[1])
        return bins.movedim(4, 2).contiguous()

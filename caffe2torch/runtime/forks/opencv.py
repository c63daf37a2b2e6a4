"""OpenCV 4's reading of Caffe's files."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.forks.pvanet import PVANetProposal
from caffe2torch.runtime.forks.ssd import DetectionOutput
from caffe2torch.runtime.layers.normalization import MeanVarianceNorm
from caffe2torch.runtime.layers.precision import widened
from caffe2torch.runtime.layers.shapes import best_first


class OpenCVMeanVarianceNorm(MeanVarianceNorm):
    """Adds `eps` to the variance."""

    def forward(self, x: Tensor) -> Tensor:
        variance, mean = torch.var_mean(
            widened(x), self.dims, correction=0, keepdim=True
        )
        scale = torch.rsqrt(variance + self.eps) if self.variance else 1
        return ((x - mean) * scale).to(x.dtype)


class OpenCVProposal(PVANetProposal):
    """Always `keep_top_k` regions, the last of which may be zeros."""

    def forward(
        self, scores: Tensor, deltas: Tensor, im_info: Tensor
    ) -> tuple[Tensor, Tensor]:
        regions, best = super().forward(scores, deltas, im_info)
        lacking = self.keep_top_k - regions.shape[0]
        return F.pad(regions, (0, 0, 0, lacking)), F.pad(best, (0, lacking))


class ClippedDetectionOutput(DetectionOutput):
    """Clips the boxes to the image before they are compared."""

    def decode(self, priors: Tensor, deltas: Tensor, variances: Tensor) -> Tensor:
        return super().decode(priors, deltas, variances).clamp(0, 1)


class PixelDetectionOutput(DetectionOutput):
    """For corners that count whole pixels, so that a box includes its last ones."""

    def decode(self, priors: Tensor, deltas: Tensor, variances: Tensor) -> Tensor:
        last = priors.new_tensor([0, 0, 1, 1])
        boxes = super().decode(priors + last, deltas, variances)
        return boxes + last if self.code == "center_size" else boxes

    def forward(self, *bottoms: Tensor) -> Tensor:  # type: ignore[override]
        rows: Tensor = super().forward(*bottoms)
        return rows - rows.new_tensor([0, 0, 0, 0, 0, 1, 1])


class PadDetections(nn.Module):
    """Each image's detections by score, then zeros: `per_image` rows an image."""

    def __init__(self, per_image: int) -> None:
        super().__init__()
        self.per_image = per_image

    def forward(self, rows: Tensor, batch: Tensor) -> Tensor:
        rows = rows[:, :, best_first(rows[0, 0, :, 2])]
        rows = rows[:, :, best_first(-rows[0, 0, :, 0])]
        rows = torch.where(rows[..., 1:2] < 0, 0, rows)  # those that stand for none
        return F.pad(rows, (0, 0, 0, batch.shape[0] * self.per_image - rows.shape[2]))


class CountDetections(nn.Module):
    """N x 1 x 1 x 1: how many of the rows each image of a batch has."""

    def forward(self, rows: Tensor, batch: Tensor) -> Tensor:
        images = torch.arange(batch.shape[0], device=rows.device).view(-1, 1, 1, 1)
        owned = (rows[..., :1] == images) & (rows[..., 1:2] >= 0)
        return owned.to(rows.dtype).sum(2, keepdim=True)

"""Intel's Caffe."""

import torch
from torch import Tensor

from caffe2torch.runtime.layers.normalization import SummingBatchNorm


class GhostBatchNorm(SummingBatchNorm):
    """Batch norm that takes the batch's statistics over `group_size` images at once."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.001,
        affine: bool = True,
        always_batch: bool = False,
        group_size: int = 1,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, always_batch)
        self.group_size = group_size

    def forward(self, x: Tensor) -> Tensor:
        normalize = super().forward
        if not (self.training or self.always_batch):
            return normalize(x)
        return torch.cat(
            [normalize(group) for group in torch.split(x, self.group_size)]
        )

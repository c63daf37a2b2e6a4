"""SegNet, with ENet's and Amulet's additions. Darknet's ports share its Upsample."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.normalization import by_batch_statistics


class BatchStatsNorm(nn.Module):
    """Batch norm that stores no statistics: it uses the batch's, under `eval()` too.

    Given (channels, height, width), it treats each position as a feature of its own.
    """

    def __init__(self, num_features: int | tuple[int, ...], eps: float = 1e-9) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(num_features))
        self.bias = nn.Parameter(torch.zeros(num_features))

    def forward(self, x: Tensor) -> Tensor:
        exporting = torch.onnx.is_in_onnx_export()
        if x.numel() == self.weight.numel() and not exporting:
            # Torch refuses one value a feature. Two copies have the same statistics.
            return self.forward(torch.cat([x, x]))[:1]
        features = x if self.weight.dim() == 1 else x.reshape(x.shape[0], -1, 1, 1)
        # Torch scales before it subtracts the mean, which with so small an `eps`
        # would lose the digits of a feature that hardly varies.
        features = features - features.detach().mean((0, 2, 3), keepdim=True)
        weight, bias = self.weight.flatten(), self.bias.flatten()
        if exporting:
            y = by_batch_statistics(features, weight, bias, self.eps)
        else:
            y = F.batch_norm(features, None, None, weight, bias, True, eps=self.eps)
        return y if self.weight.dim() == 1 else y.reshape(x.shape)

"""CASENet."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.losses import as_float_pair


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
        return total / x.shape[0]

"""LiteFlowNet."""

import torch
from torch import Tensor, nn

from caffe2torch.runtime.forks.flownet2 import pixel_grid, sample_pixels


class Remap(nn.Module):
    """Bilinear samples at positions (x, y) in pixels, with zeros around the map."""

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        return sample_pixels(x, positions)


class PixelGrid(nn.Module):
    """Each pixel's x and y. Half precision would round them, so they are float32."""

    def forward(self, like: Tensor) -> Tensor:
        return pixel_grid(like).to(torch.promote_types(like.dtype, torch.float32))


class ExpMax(nn.Module):
    """`exp(scale * (x - m) + shift)`, where m is the largest channel at that pixel.

    As in the fork, m is 0 after the first sample. It cancels in LiteFlowNet's flow.
    """

    def __init__(self, scale: float = 1.0, shift: float = 0.0) -> None:
        super().__init__()
        self.scale, self.shift = scale, shift

    def forward(self, x: Tensor) -> Tensor:
        is_first = torch.arange(x.shape[0], device=x.device).view(-1, 1, 1, 1) == 0
        largest = x.detach().amax(1, keepdim=True) * is_first
        return torch.exp(self.scale * (x - largest) + self.shift)

"""CED, the crisp edge detector."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class PeriodicShuffle(nn.Module):
    """`nn.PixelShuffle` for channels in the order row, column, output channel."""

    def __init__(self, factor: int) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        x = torch.unflatten(x, 1, (self.factor**2, -1)).transpose(1, 2).flatten(1, 2)
        return F.pixel_shuffle(x, self.factor)

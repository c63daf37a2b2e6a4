"""The ports of MobileNet and ShuffleNet."""

from torch import Tensor, nn
from torch.nn import functional as F


class LeakyReLU6(nn.Module):
    """A leaky ReLU that stops rising at 6."""

    def __init__(self, negative_slope: float) -> None:
        super().__init__()
        self.negative_slope = negative_slope

    def forward(self, x: Tensor) -> Tensor:
        return F.leaky_relu(x, self.negative_slope).clamp(max=6)

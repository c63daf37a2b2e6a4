"""DORN."""

from torch import Tensor, nn


class OrdinalDecode(nn.Module):
    """Counts the pairs of channels in which the second is larger."""

    def forward(self, x: Tensor) -> Tensor:
        return (x[:, 1::2] > x[:, :-1:2]).to(x.dtype).sum(1, keepdim=True)

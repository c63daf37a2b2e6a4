"""NormFace."""

from torch import Tensor, nn

from caffe2torch.runtime.layers.precision import widened


def pixel_lengths(x: Tensor, order: int) -> Tensor:
    """The L1 or L2 norm over the channels, kept away from zero."""
    powers = widened(x).abs() if order == 1 else widened(x).square()
    total = powers.sum(dim=1, keepdim=True) + 1e-6
    return (total if order == 1 else total.sqrt()).to(x.dtype)


class UnitLength(nn.Module):
    """Divides each pixel by its L1 or L2 norm."""

    def __init__(self, order: int = 2) -> None:
        super().__init__()
        self.order = order

    def forward(self, x: Tensor) -> Tensor:
        return x / pixel_lengths(x, self.order)

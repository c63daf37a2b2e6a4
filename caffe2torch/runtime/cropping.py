"""Cropping."""

from torch import Tensor, nn


class Crop(nn.Module):
    """Cuts every axis from `axis` on to a second map's size, starting at `offset`."""

    def __init__(self, offset: int | tuple[int, ...] = 0, axis: int = 2) -> None:
        super().__init__()
        self.offset, self.axis = offset, axis

    def forward(self, x: Tensor, like: Tensor) -> Tensor:
        for index, axis in enumerate(range(self.axis, x.dim())):
            start = self.offset if isinstance(self.offset, int) else self.offset[index]
            x = x.narrow(axis, start, like.shape[axis])
        return x

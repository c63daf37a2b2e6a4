"""Xilinx's Caffe."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def to_float32(number: float) -> float:
    """By Veltkamp's split, since the exporters cannot take a size out of a tensor."""
    spread = number * (2**29 + 1)
    return spread - (spread - number)


class OpenCVResize(nn.Module):
    """`cv2.resize`, to a size or by factors, whose products are cut to whole pixels."""

    def __init__(
        self,
        size: tuple[int, int] | None = None,
        scale: tuple[float, float] = (1, 1),
        mode: str = "nearest",
    ) -> None:
        super().__init__()
        self.size, self.scale, self.mode = size, scale, mode

    def forward(self, x: Tensor) -> Tensor:
        size = self.size or [
            int(to_float32(int(side) * to_float32(factor)))
            for side, factor in zip(x.shape[2:], self.scale, strict=True)
        ]
        if self.mode == "bilinear":
            return F.interpolate(x, size, mode="bilinear")
        for axis, count in enumerate(size, 2):
            step = 1 / (count / x.shape[axis])  # rounded as OpenCV rounds it
            sources = [int(i * step) for i in range(count)]
            x = x.index_select(axis, torch.tensor(sources, device=x.device))
        return x

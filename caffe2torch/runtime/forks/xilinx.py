"""Xilinx's Caffe."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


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
        sides = torch.tensor(x.shape[2:], dtype=torch.float32, device="cpu")
        size = self.size or (sides * sides.new_tensor(self.scale)).long().tolist()
        if self.mode == "bilinear":
            return F.interpolate(x, size, mode="bilinear")
        for axis, count in enumerate(size, 2):
            step = 1 / (count / x.shape[axis])  # rounded as OpenCV rounds it
            sources = [int(i * step) for i in range(count)]
            x = x.index_select(axis, torch.tensor(sources, device=x.device))
        return x

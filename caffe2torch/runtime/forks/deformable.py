"""The Caffe port of Deformable ConvNets."""

from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.forks.flownet2 import pixel_grid, sample_inside


class DeformableConv2d(nn.Conv2d):
    """Keeps the map's size. `offsets` has a y and an x for each group and tap.

    Unlike in torchvision's, values do not fade at the border.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        dilation: int | tuple[int, int] = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, 1, 0, dilation, groups, bias
        )
        (rows, columns), (down, across) = self.kernel_size, self.dilation
        self.taps = [
            ((j - (columns - 1) / 2) * across, (i - (rows - 1) / 2) * down)
            for i in range(rows)
            for j in range(columns)
        ]

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:  # type: ignore[override]
        batch, channels, height, width = x.shape
        groups = offsets.shape[1] // (2 * len(self.taps))
        maps = x.reshape(-1, channels // groups, height, width)
        grid = pixel_grid(maps)[:, :, None]
        grid = grid + grid.new_tensor(self.taps).T[..., None, None]
        moves = offsets.reshape(-1, len(self.taps), 2, height, width).flip(2)
        values = sample_inside(maps, (grid + moves.transpose(1, 2)).flatten(2, 3))
        columns = values.reshape(batch, channels * len(self.taps), height, width)
        filters = self.weight.flatten(1)[..., None, None]
        return F.conv2d(columns, filters, self.bias, groups=self.groups)

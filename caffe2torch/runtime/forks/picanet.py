"""PiCANet."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class LocalAttentionPool(nn.Module):
    """Sums the window around each pixel. `attention` has a channel for each tap."""

    def __init__(
        self, kernel_size: int, stride: int = 1, padding: int = 0, dilation: int = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, stride
        self.padding, self.dilation = padding, dilation

    def forward(self, x: Tensor, attention: Tensor) -> Tensor:
        x = F.pad(x, [self.padding] * 4)
        height, width = attention.shape[2:]
        # Tap by tap, since unfolding would copy the map kernel_size ** 2 times.
        y = x.new_zeros(*x.shape[:2], height, width)
        for tap, weights in enumerate(torch.split(attention, 1, dim=1)):
            top, left = (n * self.dilation for n in divmod(tap, self.kernel_size))
            seen = x[..., top :: self.stride, left :: self.stride]
            y = y.addcmul(seen[..., :height, :width], weights)
        return y


class GlobalAttentionPool(nn.Module):
    """Sums a grid of points over the whole map. `attention` has a channel for each."""

    def __init__(self, padding: int = 0, dilation: int = 1) -> None:
        super().__init__()
        self.padding, self.dilation = padding, dilation

    def forward(self, x: Tensor, attention: Tensor) -> Tensor:
        grid = F.pad(x, [self.padding] * 4)[..., :: self.dilation, :: self.dilation]
        return torch.einsum("nct,nthw->nchw", grid.flatten(2), attention)


class ReNetSweep(nn.Module):
    """One direction of `ReNetLSTM`. Each gate sees the input, then the last output."""

    def __init__(self, in_features: int, out_features: int, peephole: bool) -> None:
        super().__init__()
        self.out_features = out_features
        self.gates = nn.ModuleDict(
            {
                gate: nn.Linear(in_features + out_features, out_features)
                for gate in "igof"
            }
        )
        self.peepholes = nn.ModuleDict(
            {
                gate: nn.Linear(out_features, out_features, False)
                for gate in "iof" * peephole
            }
        )

    def gate(self, name: str, seen: Tensor, cell: Tensor) -> Tensor:
        x = self.gates[name](seen)
        return torch.sigmoid(x + self.peepholes[name](cell) if self.peepholes else x)

    def forward(self, steps: Tensor) -> Tensor:
        hidden = cell = steps.new_zeros(*steps.shape[1:-1], self.out_features)
        outputs = []
        for x in steps.unbind():
            seen = torch.cat([x, hidden], dim=-1)
            written = self.gate("i", seen, cell) * self.gates["g"](seen).tanh()
            cell = written + self.gate("f", seen, cell) * cell
            hidden = self.gate("o", seen, cell) * cell.tanh()
            outputs.append(hidden)
        return torch.stack(outputs)


class ReNetLSTM(nn.Module):
    """An LSTM over a map's patches, both ways along each row, or else each column.

    Each of the two directions gives `hidden_channels` channels of the output.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        vertical: bool = False,
        patch: tuple[int, int] = (1, 1),
        peephole: bool = False,
    ) -> None:
        super().__init__()
        self.patch, self.dim = patch, 1 if vertical else 2
        features = in_channels * patch[0] * patch[1]
        self.ahead = ReNetSweep(features, hidden_channels, peephole)
        self.back = ReNetSweep(features, hidden_channels, peephole)

    def forward(self, x: Tensor) -> Tensor:
        (n, c, h, w), (rows, columns) = x.shape, self.patch
        if h % rows or w % columns:
            raise ValueError(
                f"{rows}x{columns} patches do not tile a {h}x{w} map. Resize the input."
            )
        x = x.reshape(n, c, h // rows, rows, w // columns, columns)
        steps = x.permute(0, 2, 4, 1, 3, 5).flatten(3).movedim(self.dim, 0)
        both = torch.cat([self.ahead(steps), self.back(steps.flip(0)).flip(0)], dim=-1)
        return both.movedim(0, self.dim).movedim(3, 1).contiguous()

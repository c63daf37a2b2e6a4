"""SSAV's and PDB's convolutional LSTM."""

from typing import Any

import torch
from torch import Tensor, nn

from caffe2torch.runtime.layers.linear import align
from caffe2torch.runtime.layers.recurrent import Recurrence, lstm_update


class ConvLSTM(Recurrence):
    """An LSTM of convolutions, over (T, N, C, H, W). Its state is `h` and `c`.

    `input_window` gives the input's convolution its own (kernel_size, padding,
    dilation, groups). With no `in_channels`, the input's values are not used.
    `peephole` is the shape of the weights that show the cell, from `peephole_axis` on,
    to three of the gates.
    """

    trains_state = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | tuple[int, int],
        padding: int | tuple[int, int] = 0,
        dilation: int | tuple[int, int] = 1,
        groups: int = 1,
        peephole: tuple[int, ...] | None = None,
        peephole_axis: int = 3,
        bias: bool = True,
        static_channels: int = 0,
        input_window: tuple[Any, Any, Any, int] | None = None,
    ) -> None:
        super().__init__(out_channels)
        gates, window = 4 * out_channels, (kernel_size, padding, dilation, groups)
        self.hidden = nn.Conv2d(out_channels, gates, kernel_size, 1, *window[1:], bias)
        window = input_window or window
        self.input, self.static = (
            nn.Conv2d(n, gates, window[0], 1, *window[1:], bias=False) if n else None
            for n in (in_channels, static_channels)
        )
        self.peephole_axis = peephole_axis
        self.peepholes = nn.ParameterList(
            [] if peephole is None else [torch.ones(peephole) for _ in range(3)]
        )

    def drive(self, x: Tensor, *static: Tensor) -> Tensor:
        shape = (*x.shape[:2], 4 * self.width, *x.shape[3:])
        if self.input is None:
            return x.new_zeros(shape)
        drive: Tensor = self.input(x.flatten(0, 1)).reshape(shape)
        if self.static is not None:
            drive = drive + self.static(static[0][0])
        return drive

    def step(self, drive: Tensor, cont: Tensor, state: list[Tensor]) -> list[Tensor]:
        hidden, cell = state
        gates = drive + self.hidden((cont * hidden)[0])
        if len(self.peepholes):
            axis, shape = self.peephole_axis, self.peepholes[0].shape
            if cell.shape[axis : axis + len(shape)] != shape:
                raise ValueError(
                    f"This net fixes its input size: its peepholes are {tuple(shape)}, "
                    f"but the state is {tuple(cell.shape)}. Resize the input."
                )
            seen = [align(weight, cell, axis) * cell for weight in self.peepholes]
            gates = gates + torch.cat([*seen, torch.zeros_like(cell)], dim=2)
        return lstm_update(gates, cont, cell)

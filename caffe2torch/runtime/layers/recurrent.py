"""Layers that step through time, which is their input's first axis."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from caffe2torch.runtime.layers.linear import align


class Recurrence(nn.Module):
    """Steps through `x`. `cont` (T, N) is 0 where a sequence starts, and else 1.

    `forward` takes `x`, `cont`, the static input if there is one, and optionally the
    first state, in which case it also returns the last. Otherwise, as in Caffe, each
    call goes on from the state that the one before left, until `reset()`.
    """

    state_count = 2
    trains_state = False  # whether gradients pass through a state given or returned

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.carried: list[Tensor] = []

    def reset(self) -> None:
        self.carried = []

    def drive(self, x: Tensor, *static: Tensor) -> Tensor:
        """What the inputs add at every step."""
        raise NotImplementedError

    def step(self, drive: Tensor, cont: Tensor, state: list[Tensor]) -> list[Tensor]:
        """The next state. Each tensor keeps a time axis of 1."""
        raise NotImplementedError

    def read_out(self, hidden: Tensor) -> Tensor:
        return hidden

    def first_state(self, drive: Tensor, given: Sequence[Tensor]) -> list[Tensor]:
        shape = (1, drive.shape[1], self.width, *drive.shape[3:])
        if any(tensor.shape != shape for tensor in given):
            raise ValueError(f"The first state must be {shape}, for this input.")
        if given:
            return [x if self.trains_state else x.detach() for x in given]
        if self.carried and self.carried[0].shape == shape:
            return [x.to(drive, copy=True) for x in self.carried]
        return [drive.new_zeros(shape)] * self.state_count

    def forward(
        self, x: Tensor, cont: Tensor, *rest: Tensor
    ) -> Tensor | tuple[Tensor, ...]:
        if cont.shape != x.shape[:2]:
            raise ValueError(
                f"cont must be {tuple(x.shape[:2])}, not {tuple(cont.shape)}."
            )
        statics = 0 if self.static is None else 1
        drive, given = self.drive(x, *rest[:statics]), rest[statics:]
        state, hidden = self.first_state(drive, given), []
        flags = align(cont.to(drive.dtype), drive, 0)
        for now, flag in zip(drive[:, None], flags[:, None], strict=True):
            state = self.step(now, flag, state)
            hidden.append(state[0])
        output = self.read_out(torch.cat(hidden))
        last = [x if given and self.trains_state else x.detach() for x in state]
        if given:
            return output, *last
        self.carried = last
        return output


def lstm_update(gates: Tensor, cont: Tensor, cell: Tensor) -> list[Tensor]:
    """The next hidden and cell states, from gates in Caffe's order."""
    write, keep, read, candidate = gates.chunk(4, dim=2)
    cell = cont * keep.sigmoid() * cell + write.sigmoid() * candidate.tanh()
    return [read.sigmoid() * cell.tanh(), cell]


class DenseRecurrence(Recurrence):
    """A recurrence of linear maps, which flatten their inputs."""

    gate_count = 4

    def __init__(
        self, in_features: int, out_features: int, static_features: int = 0
    ) -> None:
        super().__init__(out_features)
        gates = self.gate_count * out_features
        self.input = nn.Linear(in_features, gates)
        self.static = (
            nn.Linear(static_features, gates, False) if static_features else None
        )
        self.hidden = nn.Linear(out_features, gates, bias=False)

    def drive(self, x: Tensor, *static: Tensor) -> Tensor:
        drive: Tensor = self.input(x.flatten(2))
        if self.static is not None:
            drive = drive + self.static(static[0].reshape(x.shape[1], -1))
        return drive


class CaffeLSTM(DenseRecurrence):
    """An LSTM whose sequences may start anywhere. Its state is `h` and `c`."""

    def step(self, drive: Tensor, cont: Tensor, state: list[Tensor]) -> list[Tensor]:
        return lstm_update(drive + self.hidden(cont * state[0]), cont, state[1])


class CaffeRNN(DenseRecurrence):
    """A tanh RNN, with a second tanh layer on its output. Its state is `h`."""

    state_count = gate_count = 1

    def __init__(
        self, in_features: int, out_features: int, static_features: int = 0
    ) -> None:
        super().__init__(in_features, out_features, static_features)
        self.output = nn.Linear(out_features, out_features)

    def step(self, drive: Tensor, cont: Tensor, state: list[Tensor]) -> list[Tensor]:
        return [torch.tanh(drive + self.hidden(cont * state[0]))]

    def read_out(self, hidden: Tensor) -> Tensor:
        return torch.tanh(self.output(hidden))

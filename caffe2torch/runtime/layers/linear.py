"""Products with learned blobs."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class TransposedLinear(nn.Module):
    """`nn.Linear` with its weight stored as (in_features, out_features)."""

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(in_features, out_features))
        self.bias = nn.Parameter(torch.zeros(out_features)) if bias else None
        nn.init.xavier_uniform_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.T, self.bias)


def align(operand: Tensor, x: Tensor, axis: int) -> Tensor:
    """`operand`, shaped so that it broadcasts against `x` from `axis` on."""
    return operand.reshape(operand.shape + (1,) * (x.dim() - axis - operand.dim()))


class Scale(nn.Module):
    """Multiplies by a learned tensor that lines up with the input from `axis` on."""

    def __init__(
        self, channels: int | tuple[int, ...], axis: int = 1, bias: bool = True
    ) -> None:
        super().__init__()
        self.axis = axis
        self.weight = nn.Parameter(torch.ones(channels))
        self.bias = nn.Parameter(torch.zeros(channels)) if bias else None

    def forward(self, x: Tensor) -> Tensor:
        x = x * align(self.weight, x, self.axis)
        return x if self.bias is None else x + align(self.bias, x, self.axis)


class Bias(nn.Module):
    """Adds a learned tensor that lines up with the input from `axis` on."""

    def __init__(self, channels: int | tuple[int, ...], axis: int = 1) -> None:
        super().__init__()
        self.axis = axis
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x + align(self.bias, x, self.axis)


class LearnedTensor(nn.Module):
    """Takes nothing, and returns its weight."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(shape))

    def forward(self) -> Tensor:
        return self.weight.clone()


class Embed(nn.Module):
    """`nn.Embedding` with a bias, for indices that may be floats."""

    def __init__(self, rows: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(rows, out_features))
        self.bias = nn.Parameter(torch.zeros(out_features)) if bias else None

    def forward(self, indices: Tensor) -> Tensor:
        x = F.embedding(indices.long(), self.weight)
        return x if self.bias is None else x + self.bias


class Constant(nn.Module):
    """A tensor filled with one value, on the model's device and in its dtype."""

    value: Tensor

    def __init__(self, shape: tuple[int, ...], value: float = 0.0) -> None:
        super().__init__()
        self.shape = shape
        self.register_buffer("value", torch.tensor(float(value)), persistent=False)

    def forward(self) -> Tensor:
        return self.value.expand(self.shape).clone()

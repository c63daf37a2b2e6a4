"""Functions of each value that torch has no module for."""

import torch
from torch import Tensor, nn


class Swish(nn.Module):
    """`nn.SiLU` with a gate of another steepness."""

    def __init__(self, beta: float) -> None:
        super().__init__()
        self.beta = beta

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(self.beta * x)


class Binarize(nn.Module):
    """1 above the threshold, and 0 elsewhere."""

    def __init__(self, threshold: float = 0.0) -> None:
        super().__init__()
        self.threshold = threshold

    def forward(self, x: Tensor) -> Tensor:
        return (x > self.threshold).to(x.dtype)


class Maximum(nn.Module):
    """The largest of its inputs. At a tie one takes the whole gradient, as in Caffe."""

    def forward(self, first: Tensor, second: Tensor, *others: Tensor) -> Tensor:
        largest = second
        for term in (first, *others):
            largest = torch.where(term > largest, term, largest)
        return largest

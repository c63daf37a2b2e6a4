"""Rearrangements and choices that take more than one expression."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def best_first(scores: Tensor, count: int | None = None, dim: int = -1) -> Tensor:
    """The indices of the `count` largest, or of all. Ties keep their order."""
    size = scores.shape[dim]
    count = size if count is None else min(size, count)
    if torch.onnx.is_in_onnx_export():  # it has no sort, but its TopK is stable
        return scores.topk(count, dim).indices
    return scores.argsort(dim=dim, descending=True, stable=True).narrow(dim, 0, count)


def weighted_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """For each line of `rows`, the weighted sum of those rows of the table."""
    if torch.onnx.is_in_onnx_export():  # where a bag is a slow loop
        return (weights[:, None] @ F.embedding(rows, table)).squeeze(1)
    return F.embedding_bag(rows, table, mode="sum", per_sample_weights=weights)


def top_entries(x: Tensor, count: int, dim: int) -> tuple[Tensor, Tensor]:
    """The largest values and their indices, as floats. Ties go to the highest index."""
    if count == 1:
        values, from_end = x.flip(dim).max(dim, keepdim=True)
    else:
        from_end = best_first(x.flip(dim), count, dim)
        values = x.gather(dim, x.shape[dim] - 1 - from_end)
    # Half precision cannot hold a large index.
    dtype = torch.promote_types(x.dtype, torch.float32)
    return values, (x.shape[dim] - 1 - from_end).to(dtype)


class ArgMax(nn.Module):
    """The indices of the largest entries along an axis, or else their values."""

    def __init__(self, dim: int, top_k: int = 1, values: bool = False) -> None:
        super().__init__()
        self.dim, self.top_k, self.values = dim, top_k, values

    def forward(self, x: Tensor) -> Tensor:
        values, indices = top_entries(x, self.top_k, self.dim)
        return values if self.values else indices


class FlatArgMax(nn.Module):
    """A row of the indices of a sample's largest entries, and perhaps one of values."""

    def __init__(self, top_k: int = 1, values: bool = False) -> None:
        super().__init__()
        self.top_k, self.values = top_k, values

    def forward(self, x: Tensor) -> Tensor:
        values, rows = top_entries(x.reshape(x.shape[0], 1, -1), self.top_k, 2)
        if self.values:
            rows = torch.cat([rows, values], dim=1)
        return rows.reshape(rows.shape + (1,) * (x.dim() - 3))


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

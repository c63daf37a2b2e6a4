"""A dense conditional random field, unrolled as in CRF-RNN."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.shapes import best_first, weighted_rows


def number_rows(rows: Tensor) -> tuple[Tensor, int]:
    """`rows.unique(dim=0)`'s inverse and length."""
    if torch.compiler.is_compiling():
        distinct, inverse = torch.unique(rows, return_inverse=True, dim=0)
        return inverse, distinct.shape[0]
    # It is much faster once each row has become one integer.
    numbers = torch.zeros_like(rows[:, 0])
    for column in (rows - rows.amin(0)).unbind(1):
        span = int(column.max()) + 1
        if (int(numbers.max()) + 1) * span >= 2**63:
            numbers = torch.unique(numbers, return_inverse=True)[1]
        numbers = numbers * span + column
    distinct, inverse = torch.unique(numbers, return_inverse=True)
    return inverse, len(distinct)


def enclosing_simplices(features: Tensor) -> tuple[Tensor, Tensor]:
    """The d + 1 lattice points around each row of d features, and their weights."""
    d = features.shape[1]
    size = d + 1
    spread = float(torch.tensor(size * math.sqrt(2 / 3), device="cpu"))  # in float32
    columns, total = [], torch.zeros_like(features[:, 0])
    for j in range(d, 0, -1):  # onto the plane where d + 1 coordinates sum to 0
        scaled = features[:, j - 1] * (spread / math.sqrt(j * (j + 1)))
        columns.append(total - j * scaled)
        total = total + scaled
    lifted = torch.stack([total, *reversed(columns)], dim=1)

    # Round to multiples of d + 1, then mend the sum where the rounding was worst.
    origin = (lifted / size).round().long()
    order = best_first(lifted - origin * size)
    rank = best_first(-order) + origin.sum(1, keepdim=True)
    origin, rank = (origin - rank // size) * size, rank % size

    offsets = torch.zeros_like(lifted).scatter(1, d - rank, (lifted - origin) / size)
    weights = offsets.diff(dim=1, prepend=offsets[:, -1:] - 1)
    corner = torch.arange(size, device=features.device)[:, None]
    corners = origin[:, None] + corner - size * (rank[:, None] > d - corner)
    return corners, weights


class PermutohedralLattice:
    """An approximate Gaussian mean over pixels, each with a row of features.

    See Adams, Baek and Davis, "Fast high-dimensional filtering using the permutohedral
    lattice" (2010).
    """

    def __init__(self, features: Tensor) -> None:
        pixels, size = features.shape[0], features.shape[1] + 1
        # Caffe works on four pixels at once, and the zeros that fill up the last four
        # add lattice points, through which the blur passes.
        corners, weights = enclosing_simplices(F.pad(features, (0, 0, 0, -pixels % 4)))
        corners = corners.flatten(0, 1)
        # The count is also the number of "no such point".
        numbers, self.count = number_rows(corners)
        self.corners, self.weights = (
            numbers.reshape(-1, size)[:pixels],
            weights[:pixels],
        )
        points = corners.new_empty(self.count, size).index_put((numbers,), corners)
        steps = size * torch.eye(size, dtype=torch.long, device=points.device) - 1
        self.lines = [self.line_up(points, points + step) for step in steps]
        self.total = self.blur(features.new_ones(pixels, 1)) + 1e-20

    def line_up(self, points: Tensor, moved: Tensor) -> Tensor:
        """For each point, the numbers of the one behind, itself and the one ahead."""
        old, new = number_rows(torch.cat([points, moved]))[0].reshape(2, self.count)
        own = torch.arange(self.count, device=points.device)
        nowhere = own.new_full((2 * self.count,), self.count)
        behind, ahead = nowhere.scatter(0, new, own), nowhere.scatter(0, old, own)
        lines = torch.stack([behind[old], own, ahead[new]], dim=1)
        return torch.cat([lines, lines.new_full((1, 3), self.count)])

    def blur(self, x: Tensor) -> Tensor:
        weights = self.weights.to(torch.promote_types(x.dtype, torch.float32))
        values = weights.new_zeros(self.count + 1, x.shape[1])
        for corner, weight in zip(self.corners.T, weights.T, strict=True):
            values.index_add_(0, corner, weight[:, None] * x)
        taps = weights.new_tensor([0.5, 1, 0.5]).repeat(self.count + 1, 1)
        for rows, factors in [
            *((n, taps) for n in self.lines),
            (self.corners, weights),
        ]:
            values = weighted_rows(values, rows, factors)
        return values

    def __call__(self, x: Tensor) -> Tensor:
        return (self.blur(x) / self.total).to(x.dtype)


class MeanField(nn.Module):
    """Refines scores so that near pixels, and those of a like colour, agree.

    `theta_gamma` is the reach of the spatial filter. `theta_alpha` and `theta_beta` are
    those of the bilateral filter, in pixels and in colour.
    """

    def __init__(
        self,
        channels: int,
        iterations: int,
        theta_alpha: float = 10.0,
        theta_beta: float = 10.0,
        theta_gamma: float = 10.0,
    ) -> None:
        super().__init__()
        self.iterations = iterations
        self.thetas = theta_alpha, theta_beta, theta_gamma
        self.spatial = nn.Parameter(torch.eye(channels))
        self.bilateral = nn.Parameter(torch.eye(channels))
        self.compatibility = nn.Parameter(-torch.eye(channels))

    def forward(self, unary: Tensor, start: Tensor, image: Tensor) -> Tensor:
        batch, _, height, width = unary.shape
        if start.shape != unary.shape or image.shape != (batch, 3, height, width):
            raise ValueError(
                f"scores {tuple(unary.shape)} and {tuple(start.shape)} and image "
                f"{tuple(image.shape)} do not match"
            )
        alpha, beta, gamma = self.thetas
        # Lattice points are found in float32, as in Caffe, whatever the model's type.
        pixel = torch.arange(height * width, device=image.device)
        row = pixel // width
        place = torch.stack([pixel - row * width, row], dim=1).float()
        near = PermutohedralLattice(place / gamma)
        results = []
        rows = (x.flatten(2).mT for x in (unary, start, image.detach().float()))
        for scores, q, colours in zip(*rows, strict=True):
            alike = PermutohedralLattice(torch.cat([place / alpha, colours / beta], 1))
            for _ in range(self.iterations):
                p = q.softmax(1)
                message = near(p) @ self.spatial.T + alike(p) @ self.bilateral.T
                q = scores - message @ self.compatibility.T
            results.append(q.T)
        return torch.stack(results).reshape(unary.shape)

"""CRF-RNN's mean field, filtered on a permutohedral lattice."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from caffe2torch.reference.context import Array, Context, computes
from caffe2torch.reference.layers.activations import probabilities


def _simplices(features: Array) -> tuple[Array, Array]:
    """For each column of features, the corners around it and their weights.

    It works in float32 like Caffe, since rounding decides which corners those are.
    """
    d, pixels = features.shape
    deviation = float(np.float32((d + 1) * np.sqrt(2 / 3)))
    lifted = np.zeros((d + 1, pixels), np.float32)
    for j in range(d, 0, -1):
        term = features[j - 1] * np.float32(deviation / np.sqrt(j * j + j))
        lifted[j] -= j * term
        lifted[:j] += term
    base = (d + 1) * np.rint(lifted / (d + 1)).astype(int)
    left = (lifted - base).astype(np.float32)
    rank = np.tile(base.sum(0) // (d + 1), (d + 1, 1))
    for i, j in combinations(range(d + 1), 2):
        rank[i] += left[i] < left[j]
        rank[j] += left[i] >= left[j]
    wrap = (d + 1) * ((rank < 0).astype(int) - (rank > d))
    base, rank = base + wrap, rank + wrap
    weights = np.zeros((d + 2, pixels))
    for share, place in zip((lifted - base) / (d + 1), d - rank, strict=True):
        weights[place, np.arange(pixels)] += share
        weights[place + 1, np.arange(pixels)] -= share
    weights[0] += 1 + weights[-1]
    corners = [base + np.where(rank > d - r, r - d - 1, r) for r in range(d + 1)]
    return np.array(corners).swapaxes(1, 2), weights[:-1]


def _keys(points: Array) -> Array:
    """Each point's coordinates as one value that can be sorted and searched."""
    return np.ascontiguousarray(points, np.int32).view(f"V{4 * points.shape[-1]}")[
        ..., 0
    ]


def _filter(features: Array) -> Callable[[Array], Array]:
    """The weighted mean around each pixel, for values with a row a channel."""
    d, pixels = features.shape
    # Caffe pads the pixels to a multiple of four, and keeps the padding's corners.
    corners, weights = _simplices(np.pad(features, [(0, 0), (0, -pixels % 4)]))
    keys = np.unique(_keys(corners))
    points = keys.view(np.int32).reshape(-1, d + 1)

    def find(wanted: Array) -> Array:
        at = np.searchsorted(keys, _keys(wanted)) % len(keys)
        return np.where((points[at] == wanted).all(-1), at, -1)

    homes, weights = find(corners[:, :pixels]), weights[:, :pixels]
    steps = np.where(np.eye(d + 1), d, -1)
    neighbours = [(find(points + step), find(points - step)) for step in steps]

    def blur(row: Array) -> Array:
        values = np.bincount(homes.ravel(), (weights * row).ravel(), len(keys) + 1)
        for ahead, behind in neighbours:  # -1 finds the last value, which stays 0
            values[:-1] += (values[ahead] + values[behind]) / 2
        return np.asarray((weights * values[homes]).sum(0))

    total = blur(np.ones(pixels)) + 1e-20
    return lambda rows: np.array([blur(row) / total for row in rows])


@computes("MultiStageMeanfield")
def mean_field(layer: Context, unary: Array, start: Array, image: Array) -> Array:
    p, classes = layer.fields.multi_stage_meanfield_param, unary.shape[1]
    spatial, bilateral, compatibility = (x.reshape(classes, -1) for x in layer.blobs)
    places = np.indices(unary.shape[2:], np.float32)[::-1].reshape(2, -1)
    near, results = _filter(places / p.theta_gamma), []
    for scores, q, colours in zip(unary, start, image, strict=True):
        features = [places / p.theta_alpha, colours.reshape(3, -1) / p.theta_beta]
        alike = _filter(np.concatenate(features))
        for _ in range(p.num_iterations):
            s = probabilities(q, 0).reshape(classes, -1)
            pairwise = compatibility @ (spatial @ near(s) + bilateral @ alike(s))
            q = scores - pairwise.reshape(scores.shape)
        results.append(q)
    return np.array(results)

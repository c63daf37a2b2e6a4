"""MATLAB's `imresize`, stated directly, for height x width x channels."""

import numpy as np


def cubic(x):
    x = abs(x)
    if x <= 1:
        return 1.5 * x**3 - 2.5 * x**2 + 1
    return -0.5 * x**3 + 2.5 * x**2 - 4 * x + 2 if x <= 2 else 0


def triangle(x):
    return max(1 - abs(x), 0)


def imresize(x, size, kernel=cubic):
    """Pixels count from 1."""
    whole = x.dtype == np.uint8
    for axis, new in enumerate(size[:2]):
        old = x.shape[axis]
        shrink = min(new / old, 1)
        mirrored = [*range(old), *reversed(range(old))]
        matrix = np.zeros((new, old))
        for row in range(new):
            centre = (row + 1) * old / new + 0.5 * (1 - old / new)
            for at in range(int(centre - 2 / shrink) - 1, int(centre + 2 / shrink) + 2):
                matrix[row, mirrored[(at - 1) % (2 * old)]] += kernel(
                    (centre - at) * shrink
                )
        matrix /= matrix.sum(1, keepdims=True)
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return x.round().clip(0, 255) if whole else x

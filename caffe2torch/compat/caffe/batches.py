"""Any number of samples, cut into a net's batches and joined again."""

from collections.abc import Iterator

import numpy as np

from caffe2torch.formats.arrays import Array

Arrays = dict[str, Array]


def batches(arrays: Arrays, size: int) -> Iterator[Arrays]:
    """Zeros fill the last one."""
    for start in range(0, _count(arrays), size):
        batch = {}
        for name, array in arrays.items():
            part = np.asarray(array[start : start + size])
            batch[name] = np.zeros((size, *part.shape[1:]), np.float32)
            batch[name][: len(part)] = part
        yield batch


def copied(arrays: Arrays) -> Arrays:
    return {name: np.array(array, ndmin=1) for name, array in arrays.items()}


def joined(results: list[Arrays], given: Arrays) -> Arrays:
    """As in pycaffe, each is cut to the number of samples, whatever its rows are."""
    names, count = results[0] if results else (), _count(given)
    return {x: np.concatenate([one[x] for one in results])[:count] for x in names}


def _count(arrays: Arrays) -> int:
    if not arrays:
        raise ValueError("Give the samples by the name of their blob, as in data=x.")
    return len(next(iter(arrays.values())))

"""Batches. Each depends only on the seed and its number, so that a run can resume."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from caffe2torch.commands.threads import map_ahead
from caffe2torch.commands.train.datasets import Samples
from caffe2torch.commands.train.transforms import Draw
from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.formats.arrays import Array

Batch = dict[str, Tensor]


class Feed:
    """Datasets of one length stay in step: they share order, crops and mirroring."""

    def __init__(self, datasets: Sequence[Samples], seed: int) -> None:
        self.datasets, self.seed = datasets, seed
        self.shuffled = {len(dataset) for dataset in datasets if dataset.shuffle}

    def batch(self, number: int) -> Batch:
        return {
            name: tensor
            for dataset in self.datasets
            for name, tensor in self._batch_of(dataset, number).items()
        }

    def batches(self, numbers: Iterable[int], workers: int) -> Iterator[Batch]:
        """Read ahead in threads: decoding and resizing release the interpreter."""
        return map_ahead(self.batch, numbers, workers)

    def _batch_of(self, dataset: Samples, number: int) -> Batch:
        start = number * dataset.batch_size
        keys = [self._key(len(dataset), start + at) for at in range(dataset.batch_size)]
        samples = [dataset[key] for key in keys]
        batch = {}
        for name, first in samples[0].items():
            for (index, _), sample in zip(keys, samples, strict=True):
                if sample[name].shape != first.shape:
                    raise ConversionError(
                        f"{dataset.describe(index)} is {dimensions(sample[name].shape)}"
                        f", but its batch is {dimensions(first.shape)}. Set new_height "
                        "and new_width or a crop_size, or pass --batch-size 1."
                    )
            stacked = np.array([sample[name] for sample in samples], np.float32)
            batch[name] = torch.from_numpy(stacked)
        return batch

    def _key(self, length: int, position: int) -> tuple[int, Draw]:
        epoch, index = divmod(position, length)
        if length in self.shuffled:
            index = int(_order(self.seed, epoch, length)[index])
        return index, Draw.at(self.seed, position)


@lru_cache(maxsize=8)
def _order(seed: int, epoch: int, length: int) -> Array:
    return np.random.default_rng([seed, 1, epoch]).permutation(length)

"""Values that a script sees as a live array, and the layers as a tensor."""

import itertools
import math
import operator
import weakref
from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from caffe2torch.formats.arrays import Array, Shape

_VERSIONS = itertools.count()


class Postponed(Protocol):
    def settle(self) -> None:
        """Compute the values that are still owed."""


class Memory:
    """Values are copied between the array and the tensor only when they must be.

    Every view of the array has one base, so a weak reference to that tells whether the
    script still holds any. While it does, it may read or write at any time.
    """

    def __init__(self, shape: Shape = (), is_weight: bool = False) -> None:
        self.shape = shape
        self.is_weight = is_weight  # on a CPU, its tensor is then the array itself
        self.was_read = False  # by the script, since the flag was last cleared
        self.owed_by: Postponed | None = None
        self.needed_by: weakref.WeakSet[Postponed] = weakref.WeakSet()
        self._host = np.empty(0, np.float32)
        self._tensor: Tensor | None = None
        self._host_is_stale = False
        self._lent: Callable[[], Array | None] | None = None
        self._version = next(_VERSIONS)

    @property
    def is_held(self) -> bool:
        if self._lent is not None:
            self._tensor, self._version = None, next(_VERSIONS)
            if self._lent() is None:
                self._lent = None
        return self._lent is not None

    @property
    def version(self) -> int:
        """A number that changes whenever the values may have."""
        return next(_VERSIONS) if self.is_held else self._version

    def lend(self) -> Array:
        """The live array, for the script."""
        self.before_change()
        size = self.peek().size
        flat = self._lent() if self._lent else None
        if flat is None:
            flat = np.frombuffer(self._host.data, np.float32)
        self._lent, self.was_read = weakref.ref(flat), True
        return flat[:size].reshape(self.shape)

    def peek(self) -> Array:
        """The values as an array, only to read."""
        if self.owed_by:
            self.owed_by.settle()
        size = math.prod(self.shape)
        if self._host.size < size:
            self._host, self._lent = np.zeros(size, np.float32), None
        array = self._host[:size].reshape(self.shape)
        if self._host_is_stale and self._tensor is not None:
            torch.from_numpy(array).copy_(self._tensor)  # free if they are one already
        self._host_is_stale = False
        return array

    def tensor(self, device: str) -> Tensor:
        if self.owed_by:
            self.owed_by.settle()
        if self.is_held or self._tensor is None or str(self._tensor.device) != device:
            array = torch.from_numpy(self.peek())
            self._tensor = array.to(device, copy=not self.is_weight)
        return self._tensor

    def set(self, tensor: Tensor) -> None:
        """Take a layer's result. Only a weight's tensor is ever changed afterwards."""
        is_held = self.is_held
        self._tensor, self.shape = tensor, tuple(tensor.shape)
        self._host_is_stale, self._version, self.owed_by = True, next(_VERSIONS), None
        if is_held:
            self.peek()

    def write(self, values: Array | float) -> None:
        self.before_change()
        self._tensor = self.owed_by = None
        self.peek()[...] = values
        self._version = next(_VERSIONS)

    def clear(self) -> None:
        if self.is_held or self._tensor is None:
            self.write(0)
        else:
            self.set(self._tensor.zero_())

    def postpone(self, shape: Shape, debtor: Postponed) -> None:
        self.shape, self.owed_by, self._tensor = shape, debtor, None

    def reshape(self, shape: Shape) -> None:
        """As in Caffe, the values outlast a reshape that keeps their number."""
        if shape == self.shape:
            return
        self.before_change()
        if math.prod(shape) == math.prod(self.shape):
            self.peek()
        self.shape, self._version = shape, next(_VERSIONS)
        self._tensor = self.owed_by = None

    def before_change(self) -> None:
        """Let the work that was put off see the values as they are now."""
        for postponed in list(self.needed_by):
            postponed.settle()


class Blob:
    """pycaffe's blob: `data` and `diff` are float32 arrays that stay live."""

    def __init__(self, shape: Shape = (), is_weight: bool = False) -> None:
        self.values = Memory(shape, is_weight)
        self.loss_weight = 0.0
        self._gradient: Memory | None = None

    @property
    def gradient(self) -> Memory:
        """A blob with a loss weight starts with that as its gradient."""
        if self._gradient is None or self._gradient.shape != self.shape:
            self._gradient = self._gradient or Memory((), self.values.is_weight)
            self._gradient.reshape(self.shape)
            if self.loss_weight:
                self._gradient.write(self.loss_weight)
        return self._gradient

    @property
    def data(self) -> Array:
        return self.values.lend()

    @property
    def diff(self) -> Array:
        return self.gradient.lend()

    @property
    def shape(self) -> Shape:
        return self.values.shape

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def num(self) -> int:
        return self._legacy_size(0)

    @property
    def channels(self) -> int:
        return self._legacy_size(1)

    @property
    def height(self) -> int:
        return self._legacy_size(2)

    @property
    def width(self) -> int:
        return self._legacy_size(3)

    def reshape(self, *sizes: int) -> None:
        shape = tuple(map(operator.index, sizes))
        if min(shape, default=0) < 0:
            raise ValueError(f"A blob cannot have the shape {shape}.")
        self.values.reshape(shape)

    def _legacy_size(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise ValueError("A blob with more than four axes has only `shape`.")
        return (*self.shape, 1, 1, 1, 1)[axis]


class BlobVec(list[Blob]):
    """A layer's weights."""

    def add_blob(self, *sizes: int) -> None:
        self.append(Blob(is_weight=True))
        self[-1].reshape(*sizes)

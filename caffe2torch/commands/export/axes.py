"""The axes of a model's inputs that may vary, and the inputs that try them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from caffe2torch.formats.arrays import Array, Shape

Inputs = Mapping[str, Array]
_SIDES = ("depth", "height", "width")


@dataclass(frozen=True)
class Axis:
    """One size that some inputs share."""

    name: str
    size: int  # as declared
    places: tuple[tuple[str, int], ...]  # each an input's name, and its dimension

    @property
    def is_side(self) -> bool:
        return self.name in _SIDES

    @property
    def usual(self) -> int:
        """The declared size, unless that is a batch that only costs time."""
        return self.size if self.is_side or self.size <= 4 else 1


Sizes = Mapping[Axis, int]


def candidate_axes(shapes: Mapping[str, Shape]) -> Iterator[Axis]:
    """The main input's batch and sides, each with the inputs that it fits as well."""
    main = max(shapes, key=lambda name: len(shapes[name]), default=None)
    shape = shapes[main] if main else ()
    names = {0: "batch"} if shape else {}
    if len(shape) > 2 and shape[:2] in shapes.values():  # sequences, and their starts
        steps = (key for key, other in shapes.items() if other[1:2] == shape[1:2])
        yield Axis("batch", shape[1], tuple((key, 1) for key in steps))
        names = {0: "steps"}
    if len(shape) in (4, 5):
        names.update(enumerate(_SIDES[2 - len(shape) :], 2))
    for dim, name in names.items():
        span = slice(2, None) if dim else slice(1)
        alike = (key for key, other in shapes.items() if other[span] == shape[span])
        yield Axis(name, shape[dim], tuple((key, dim) for key in alike))
    for key, other in shapes.items():  # such as a list of regions
        if key != main and other:
            yield Axis(f"{key}_count", other[0], ((key, 0),))


def resized(inputs: Inputs, sizes: Sizes) -> Inputs:
    """Inputs of the same kind, cut or repeated to other sizes."""
    result = dict(inputs)
    for axis, size in sizes.items():
        for name, dim in axis.places:
            result[name] = np.take(result[name], range(size), dim, mode="wrap")
    return result


def usual_sizes(axes: Sequence[Axis]) -> list[Sizes]:
    """The declared sizes, then others: odd and even, smaller and larger."""

    def sizes(more: int | None, *steps: int) -> Sizes:
        counts = (x for x in axes if not x.is_side)
        return {x: 1 if more is None else x.usual + more for x in counts} | {
            x: x.size + step for x, step in zip(sides, cycle(steps), strict=False)
        }

    sides = [axis for axis in axes if axis.is_side]
    # Halving keeps the steps cheap. Multiples of 64 suit nets with skip connections.
    less = min((axis.size for axis in sides), default=0) // 128 * 64
    return [
        sizes(0, 0),
        sizes(1, -less, 64 - less),
        sizes(None, 1 - less, 6 - less),
        sizes(0, 12 - less, 3 - less),
    ]


def rare_sizes(axes: Sequence[Axis]) -> Iterator[Sizes]:
    """Many sizes, each of which changes one axis, the cheapest first."""
    base = {axis: axis.usual for axis in axes}
    for axis in axes:
        powers = [2**n + more for n in range(13) for more in (0, 1)]
        near = range(max(axis.size - 32, 1), axis.size + 33)
        sizes = {*powers, *near} if axis.is_side else range(1, 34)
        yield from ({**base, axis: size} for size in sorted(sizes))

"""One row a layer, with its shapes and costs, and the stages that rows add up to."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TypeVar

from caffe2torch.compiler.lowering.driver import Lowering
from caffe2torch.compiler.structure.names import tokens
from caffe2torch.formats.arrays import Shape
from caffe2torch.net.weights import Slot

MOST_STAGES = 40

ItemT = TypeVar("ItemT")


@dataclass(frozen=True)
class LayerRow:
    name: str
    type: str
    bottoms: list[str]
    tops: dict[str, Shape | None]  # None behind a fault
    parameters: int
    multiply_adds: int
    needed: bool  # by the outputs

    @property
    def shape(self) -> Shape | None:
        return next(iter(self.tops.values()), None)


@dataclass(frozen=True)
class StageRow:
    name: str
    layers: int
    types: dict[str, int]
    shape: Shape | None  # of its last layer that the outputs need
    parameters: int
    multiply_adds: int


def layer_rows(trial: Lowering) -> Iterator[LayerRow]:
    needed = set(trial.sources.needed)
    counted: set[Slot] = set()  # a shared blob counts for its first layer
    for layer in trial.sources.net.layers:
        nodes = trial.nodes.get(layer, [])
        blobs, slot = trial.supply.of(layer), trial.supply.slot
        sizes = {slot(layer, index): blob.size for index, blob in enumerate(blobs)}
        values = ((top.name, trial.values.get(top)) for top in layer.tops)
        yield LayerRow(
            layer.key,
            layer.type,
            [bottom.name for bottom in layer.bottoms],
            {name: value.shape if value else None for name, value in values},
            sum(size for key, size in sizes.items() if key not in counted),
            sum(node.macs for node in nodes),
            layer in needed,
        )
        counted.update(sizes)


def stage_rows(rows: Sequence[LayerRow]) -> list[StageRow]:
    """Runs of layers that are named alike, or else that work at one size."""
    runs = _split(rows, _stems(rows))
    if len(runs) > MOST_STAGES:
        sizes = [(run[-1].shape or ())[2:] for run in runs]
        runs = [[row for run in part for row in run] for part in _split(runs, sizes)]
    each = -(-len(runs) // MOST_STAGES)
    merged = (runs[at : at + each] for at in range(0, len(runs), each))
    return [_stage([row for run in part for row in run]) for part in merged]


def _stems(rows: Sequence[LayerRow]) -> Iterator[str]:
    """Only a layer that multiplies starts a stage: the rest go with the one before."""
    stem = ""
    for row in rows:
        if row.multiply_adds:
            stem = _stem(row.name)
        yield stem


def _stem(name: str) -> str:
    """`conv4` of `conv4_1_3x3`, and `inception_3` of `inception_3a/1x1`."""
    first, second, *_ = *tokens(name), "", ""
    if first.isalpha() and second.isdigit():
        return f"{first}_{second}"
    return first or name


def _split(items: Sequence[ItemT], keys: Iterable[object]) -> list[list[ItemT]]:
    pairs = groupby(zip(keys, items, strict=True), lambda pair: pair[0])
    return [[item for _, item in run] for _, run in pairs]


def _stage(rows: Sequence[LayerRow]) -> StageRow:
    stems = [_stem(row.name) for row in rows if row.multiply_adds] or [rows[0].name]
    return StageRow(
        " .. ".join(dict.fromkeys((stems[0], stems[-1]))),
        len(rows),
        dict(Counter(row.type for row in rows).most_common()),
        max(reversed(rows), key=lambda row: (row.needed, bool(row.tops))).shape,
        sum(row.parameters for row in rows),
        sum(row.multiply_adds for row in rows),
    )

"""Runs a net's layers in order."""

import importlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np

from caffe2torch.dialects import STOCK, Dialect
from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.message import Message
from caffe2torch.reader.net import Blob, Layer
from caffe2torch.reader.weights import SavedWeights

Formula = Callable[..., Array | Sequence[Array]]
FormulaT = TypeVar("FormulaT", bound=Formula)

_FORMULAS: dict[str, dict[str, Formula]] = {}
# Where `computes` registers: a plug-in's own table, while its file runs.
FORMULA_TABLE = ContextVar("formulas", default=_FORMULAS)


@dataclass(frozen=True)
class Context:
    """What a formula knows of its layer. Blobs may have extra axes of 1 in front."""

    source: Layer
    blobs: list[Array]
    dialect: Dialect

    @property
    def fields(self) -> Message:
        return self.source.fields

    def block(self, *path: str) -> Message:
        """A block of fields, in the schema or not. It is empty if it is not set."""
        found = self.fields
        for name in path:
            found = found.get(name) or Message(None)
        return found


def computes(*types: str, meaning: str = STOCK) -> Callable[[FormulaT], FormulaT]:
    """Register `function(layer, *bottoms)`, which returns the tops' values."""

    def register(function: FormulaT) -> FormulaT:
        for name in types:
            meanings = FORMULA_TABLE.get().setdefault(name, {})
            if meanings.setdefault(meaning, function) != function:
                raise ValueError(f"layer type {name!r} has two references")
        return function

    return register


@cache
def formulas() -> dict[str, dict[str, Formula]]:
    for family in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{family.name}")
    return _FORMULAS


def forward(
    layers: Sequence[Layer],
    weights: SavedWeights,
    dialect: Dialect,
    inputs: Mapping[str, Array],
) -> Iterator[tuple[Blob, Array]]:
    """Yield each top as it is computed. Only values that are still needed are kept."""
    last_reader = {blob: layer for layer in layers for blob in layer.bottoms}
    live: dict[Blob, Array] = {}
    for layer in layers:
        if not layer.bottoms and any(top.name in inputs for top in layer.tops):
            tops = {top: inputs[top.name] for top in layer.tops if top.name in inputs}
        else:
            blobs = [np.require(blob, np.float32, "A") for blob in weights.of(layer)]
            bottoms = [live[blob] for blob in layer.bottoms]
            values = compute(Context(layer, blobs, dialect), bottoms)
            tops = dict(zip(layer.tops, values, strict=False))
        for blob in layer.bottoms:
            if last_reader[blob] is layer:
                live.pop(blob, None)
        live.update((blob, top) for blob, top in tops.items() if blob in last_reader)
        yield from tops.items()


def has_reference(layer: Layer, dialect: Dialect) -> bool:
    """Whether `compute` can run the layer. A plug-in's layer may have no formula."""
    return _formula(layer, dialect) is not None


def _formula(layer: Layer, dialect: Dialect) -> Formula | None:
    if layer.kind in dialect.plugged:
        return dialect.plugged[layer.kind]
    meanings = formulas().get(layer.kind, {})
    return meanings.get(dialect.meaning(layer.kind, layer)) or meanings.get(STOCK)


def compute(layer: Context, bottoms: Sequence[Array]) -> list[Array]:
    formula = _formula(layer.source, layer.dialect)
    if formula is None:
        raise layer.source.error("has no reference. A plug-in adds one with @computes.")
    with np.errstate(all="ignore"):  # Caffe, too, lets infinities and NaN through
        result = formula(layer, *bottoms)
        tops = result if isinstance(result, list | tuple) else [result]
        return [np.asarray(top, np.float32) for top in tops]

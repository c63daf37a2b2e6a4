"""The decorator that adds a layer type."""

import importlib
import pkgutil
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import TypeVar

from caffe2torch.dialects import STOCK
from caffe2torch.graph import Value

Converter = Callable[..., Value | Sequence[Value]]
ConverterT = TypeVar("ConverterT", bound=Converter)

_CONVERTERS: dict[str, dict[str, Converter]] = {}
# Where `converts` registers: a plug-in's own table, while its file runs.
CONVERTER_TABLE = ContextVar("converters", default=_CONVERTERS)


def converts(*types: str, meaning: str = STOCK) -> Callable[[ConverterT], ConverterT]:
    """Register `function(layer, *bottoms)`, which returns the layer's tops.

    Its signature says how many bottoms the layer takes. Where a fork gives the type
    another meaning, a second function registers under that meaning's name.
    """

    def register(function: ConverterT) -> ConverterT:
        for name in types:
            meanings = CONVERTER_TABLE.get().setdefault(name, {})
            if meanings.setdefault(meaning, function) is not function:
                raise ValueError(f"layer type {name!r} is registered twice")
        return function

    return register


@cache
def converters() -> dict[str, dict[str, Converter]]:
    """The functions of every family in this package, by layer type and meaning."""
    for family in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{family.name}")
    return _CONVERTERS

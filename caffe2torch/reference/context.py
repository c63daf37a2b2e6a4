"""How a formula is declared, and what it knows of its layer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, TypeVar

from caffe2torch.dialects.decisions import Dialect
from caffe2torch.dialects.topics import STOCK, by_meaning
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.message import Message
from caffe2torch.net.declarations import declared_under, note_declared
from caffe2torch.net.layer import Layer

__all__ = ["Array", "Context", "Message", "computes"]  # all that a formula imports

Formula = Callable[..., Array | Sequence[Array]]
FormulaT = TypeVar("FormulaT", bound=Formula)
Formulas = Mapping[str, Mapping[str, Formula]]  # by layer kind, and then by meaning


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


class LayerFormula(NamedTuple):
    kind: str
    meaning: str
    function: Formula


def computes(*kinds: str, meaning: str = STOCK) -> Callable[[FormulaT], FormulaT]:
    """Declare `function(layer, *bottoms)`, which returns the tops' values."""

    def note(function: FormulaT) -> FormulaT:
        note_declared(*(LayerFormula(kind, meaning, function) for kind in kinds))
        return function

    return note


@cache
def built_in_formulas() -> Formulas:
    return by_meaning(declared_under(f"{__package__}.layers", f"{__package__}.forks"))

"""How a layer type is declared, and the value that holds all declarations."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib import import_module
from typing import NamedTuple, TypeVar

from caffe2torch.compiler.ir.graph import Value
from caffe2torch.compiler.ir.library import BUILT_IN, Library
from caffe2torch.compiler.lowering.fillers import FixedFiller
from caffe2torch.dialects.topics import STOCK, Topic, by_meaning
from caffe2torch.net.declarations import declared_in, declared_under, note_declared
from caffe2torch.net.traits import PLAIN, TraitsRule, TraitsTable
from caffe2torch.reference.context import Formulas, built_in_formulas

Converter = Callable[..., Value | Sequence[Value]]
ConverterT = TypeVar("ConverterT", bound=Converter)


class LayerType(NamedTuple):
    kind: str
    traits: TraitsRule | None
    function: Converter | None = None
    meaning: str = STOCK
    refusal: str = ""


class FillerType(NamedTuple):
    kind: str
    function: FixedFiller


def converts(
    *kinds: str, traits: TraitsRule | None = None, meaning: str = STOCK
) -> Callable[[ConverterT], ConverterT]:
    """Declare `function(layer, *bottoms)`, which returns the layer's tops.

    Its signature says how many bottoms the layer takes. Where a fork gives the type
    another meaning, a second function is declared under that name, without traits.
    """

    def note(function: ConverterT) -> ConverterT:
        note_declared(*(LayerType(kind, traits, function, meaning) for kind in kinds))
        return function

    return note


def layer_type(*kinds: str, traits: TraitsRule = PLAIN, refusal: str = "") -> None:
    """Declare types without a converter: data layers, sinks, or the unsupported."""
    note_declared(*(LayerType(kind, traits, refusal=refusal) for kind in kinds))


def fills(kind: str) -> Callable[[FixedFiller], FixedFiller]:
    """Declare `function(filler, shape)`, whose values are as good as saved ones."""

    def note(function: FixedFiller) -> FixedFiller:
        note_declared(FillerType(kind, function))
        return function

    return note


@dataclass(frozen=True)
class Registry:
    """All that a conversion knows of layer types. Each table is by kind."""

    traits: TraitsTable
    converters: Mapping[str, Mapping[str, Converter]]  # and then by meaning
    refusals: Mapping[str, str]
    topics: Mapping[str, Topic]
    fillers: Mapping[str, FixedFiller]
    library: Library = BUILT_IN
    plugged: Formulas = field(default_factory=dict)  # what plug-ins' types have of them

    @cached_property
    def formulas(self) -> Formulas:
        return {**built_in_formulas(), **self.plugged}


@cache
def built_in() -> Registry:
    found = list(declared_under("caffe2torch.compiler.layers", "caffe2torch.forks"))
    types = [one for one in found if isinstance(one, LayerType)]
    topics: dict[str, Topic] = {}
    shared = declared_in(vars(import_module("caffe2torch.forks.evidence")))
    for one in (*shared, *(x for x in found if type(x) is Topic and x not in shared)):
        topics[one.name] = topics[one.name].after(one) if one.name in topics else one
    traits = {one.kind: one.traits for one in types if one.meaning == STOCK}
    for kind, _, _, meaning, _ in types:
        named = meaning == STOCK or (
            kind in topics and meaning in topics[kind].meanings
        )
        if not (named and traits.get(kind)):
            raise ValueError(f"{kind!r} lacks traits, or a topic with {meaning!r}")
    converters = by_meaning(
        (x.kind, x.meaning, x.function) for x in types if x.function
    )
    refusals = {one.kind: one.refusal for one in types if one.refusal}
    fillers = dict(one for one in found if isinstance(one, FillerType))
    return Registry(traits, converters, refusals, topics, fillers)

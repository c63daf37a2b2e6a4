"""A topic is a layer type, or a part of one, to which forks give different meanings."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from caffe2torch.dialects.clues import Clue
from caffe2torch.net.declarations import note_declared

STOCK = "stock"
SHARED_NORMS = "BatchNorm sharing"
REPEATED_NAMES = "a repeated name"

# A clue, followed by the meanings that it allows, the likeliest first.
Rule = tuple[Clue, str] | tuple[Clue, str, str] | tuple[Clue, str, str, str]


@dataclass(frozen=True)
class Topic:
    """A meaning is named after its dialect, which `--dialect` then takes.

    Attributes:
        proofs: Rules for a layer of this type. The first that holds counts.
        signs: Rules for any layer of this type, mostly on saved values. They yield to
            a named dialect, but not to a known net, whose weights may be another's.
        hints: Rules for any layer of the net. A meaning of "" stops the search.
        doubts: Where one of these holds and nothing else tells, the user must.
        choices: The answers that are then offered, a line each.
        insists: Only a dialect that gives it a meaning answers a doubt. Otherwise
            any named dialect does, and so does a known net.
        default: The meaning where nothing tells and nothing is in doubt.
        origin: The dialect that the stock meaning is from, if BVLC has none.
        shaping: The meaning changes shapes, so a wrong one may show as a mismatch.
        plugged: A plug-in defines the type, which leaves nothing to decide.
    """

    name: str
    meanings: Sequence[str] = ()
    proofs: Sequence[Rule] = ()
    signs: Sequence[Rule] = ()
    hints: Sequence[Rule] = ()
    doubts: Sequence[Clue] = ()
    choices: Sequence[str] = ()
    insists: bool = False
    default: str = STOCK
    origin: str = STOCK
    shaping: bool = False
    plugged: bool = False

    def meaning_in(self, dialect: str | None) -> str | None:
        """What a dialect makes of this topic, if it has a say."""
        if dialect in self.meanings:
            return dialect
        own = "bvlc" if self.origin == STOCK else self.origin
        return STOCK if dialect == own else None

    def after(self, first: "Topic") -> "Topic":
        """With another declaration's meanings, whose evidence is looked at first."""
        return replace(
            self,
            meanings=(*self.meanings, *first.meanings),
            proofs=(*first.proofs, *self.proofs),
            signs=(*first.signs, *self.signs),
            hints=(*first.hints, *self.hints),
            doubts=(*first.doubts, *self.doubts),
            choices=(*self.choices, *first.choices),
            shaping=self.shaping or first.shaping,
        )


def topic(name: str, *meanings: str, **details: Any) -> None:
    """Declare meanings of a topic, or evidence for them. `details` are `Topic`'s."""
    note_declared(Topic(name, meanings, **details))


def dialects_of(topics: Iterable[Topic]) -> list[str]:
    names = {name for one in topics for name in (*one.meanings, one.origin)}
    return ["bvlc", *sorted(names - {STOCK})]


T = TypeVar("T")


def by_meaning(entries: Iterable[tuple[str, str, T]]) -> dict[str, dict[str, T]]:
    """A table of functions, by layer kind and then by meaning."""
    table: dict[str, dict[str, T]] = {}
    for kind, meaning, function in entries:
        if table.setdefault(kind, {}).setdefault(meaning, function) is not function:
            raise ValueError(f"layer type {kind!r} is defined a second time")
    return table

"""Python expressions as data, so that they can be compared and substituted.

An expression is one of these classes, a literal (None, a bool, number, string or
slice), or a tuple, list or dict of expressions. Strings are always data: only a
`Name` is ever printed as it stands.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

Expr = Any


class Compound:
    """An expression whose fields are expressions."""


@dataclass(frozen=True)
class Name:
    """An identifier, perhaps dotted: `torch.cat`."""

    text: str


@dataclass(frozen=True)
class Input:
    """Stands for one of a node's inputs."""

    index: int


@dataclass(frozen=True)
class Call(Compound):
    function: Expr
    args: tuple[Expr, ...]
    kwargs: dict[str, Expr]


@dataclass(frozen=True)
class Attribute(Compound):
    target: Expr
    name: str


@dataclass(frozen=True)
class Index(Compound):
    target: Expr
    key: Expr


@dataclass(frozen=True)
class Operator(Compound):
    """Two or more operands joined by one symbol, from the left: `a + b + c`."""

    symbol: str
    operands: tuple[Expr, ...]


@dataclass(frozen=True)
class Repeat(Compound):
    """`*(element for variable in iterable)`, among a call's arguments."""

    element: Expr
    variable: Name
    iterable: Expr


def call(function: str, *args: Expr, **kwargs: Expr) -> Call:
    return Call(Name(function), args, kwargs)


def method(target: Expr, name: str, *args: Expr, **kwargs: Expr) -> Call:
    return Call(Attribute(target, name), args, kwargs)


def operator(symbol: str, *operands: Expr) -> Expr:
    return operands[0] if len(operands) == 1 else Operator(symbol, operands)


def substitute(expr: Any, swap: Callable[[Expr], Expr]) -> Expr:
    """The expression with `swap` applied to each leaf."""
    if isinstance(expr, Compound):
        compound: Any = expr
        parts = {f.name: getattr(expr, f.name) for f in fields(compound)}
        return replace(compound, **substitute(parts, swap))
    if isinstance(expr, tuple | list):
        return type(expr)(substitute(part, swap) for part in expr)
    if isinstance(expr, dict):
        return {key: substitute(part, swap) for key, part in expr.items()}
    if isinstance(expr, slice):
        return slice(*substitute((expr.start, expr.stop, expr.step), swap))
    return swap(expr)


def leaves(expr: Expr) -> Iterator[Expr]:
    found: list[Expr] = []
    substitute(expr, found.append)
    return iter(found)

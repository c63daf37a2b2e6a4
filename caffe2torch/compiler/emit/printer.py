"""Prints expressions as `ruff format` would, so that it is not needed at run time."""

import math
import textwrap
from collections.abc import Iterable

from caffe2torch.compiler.ir.expressions import (
    Attribute,
    Call,
    Expr,
    Index,
    Name,
    Operator,
    Repeat,
)

WIDTH = 88
INDENT = "    "
_PRECEDENCE = {">": 0, "<": 0, "+": 1, "-": 1, "*": 2, "/": 2, "//": 2, "@": 2}


def inline(expr: Expr) -> str:
    """The expression on one line."""
    match expr:
        case Name(text):
            return text
        case Attribute(target, name):
            return f"{_atom(target)}.{name}"
        case Index(target, key):
            keys = key if isinstance(key, tuple) and len(key) > 1 else [key]
            return f"{_atom(target)}[{', '.join(map(inline, keys))}]"
        case Operator(symbol):
            return f" {symbol} ".join(_operands(expr))
        case Repeat(element, variable, iterable):
            return f"*({inline(element)} for {variable.text} in {inline(iterable)})"
        case Call() | tuple() | list() | dict():
            opening, parts, closing = _bracketed(expr)
            comma = "," if isinstance(expr, tuple) and len(expr) == 1 else ""
            return f"{opening}{_joined(parts)}{comma}{closing}"
        case slice():
            bounds = (expr.start, expr.stop) + (
                () if expr.step is None else (expr.step,)
            )
            simple = all(isinstance(bound, int | Name | None) for bound in bounds)
            texts = ("" if bound is None else inline(bound) for bound in bounds)
            return (":" if simple else " : ").join(texts).strip()
        case str():
            return string(expr)
        case float() if not math.isfinite(expr):
            return f'float("{expr}")'
        case float():
            return repr(float(expr)).replace("e+", "e").replace("e-0", "e-")
        case int() | None:
            return repr(expr)
    if expr is ...:
        return "..."
    raise TypeError(f"cannot print {expr!r}")


def lines(
    expr: Expr, depth: int, before: str = "", after: str = "", explode: bool = False
) -> list[str]:
    """The expression between two texts, broken over lines if it is too long."""
    margin, inner = INDENT * depth, INDENT * (depth + 1)
    whole = f"{margin}{before}{inline(expr)}{after}"
    if len(whole) <= WIDTH and not explode:
        return [whole]
    if isinstance(expr, Operator):
        first, *rest = _operands(expr)
        split = [first, *(f"{expr.symbol} {operand}" for operand in rest)]
        if after:  # already inside brackets
            split[0], split[-1] = before + first, split[-1] + after
            return [margin + line for line in split]
        opening, closing = "(", ")"
        body = _fitting(inner + inline(expr)) or [inner + line for line in split]
    elif isinstance(expr, Repeat):
        loop = f"for {expr.variable.text} in {inline(expr.iterable)}"
        opening, closing = "*(", ")"
        body = _fitting(f"{inner}{inline(expr.element)} {loop}")
        body = body or [*lines(expr.element, depth + 1), inner + loop]
    elif isinstance(expr, Call | tuple | list | dict):
        opening, parts, closing = _bracketed(expr)
        hugs = isinstance(expr, Call) and not explode
        body = (hugs and _fitting(inner + _joined(parts))) or [
            line for label, part in parts for line in lines(part, depth + 1, label, ",")
        ]
    else:
        return [whole]
    return [f"{margin}{before}{opening}", *body, f"{margin}{closing}{after}"]


def definition(
    name: str, parameters: Iterable[str], returns: str, depth: int
) -> list[str]:
    """The head of a function."""
    head = Call(Name(f"def {name}"), tuple(map(Name, parameters)), {})
    return lines(head, depth, after=f" -> {returns}:")


def string(text: str) -> str:
    """A literal in ASCII, so that no text from a file can look like anything else."""
    quote = "'" if text.count('"') > text.count("'") else '"'
    return quote + escaped(text).replace(quote, "\\" + quote) + quote


def escaped(text: str) -> str:
    return text.encode("unicode_escape").decode()


def docstring(paragraphs: Iterable[str], depth: int) -> list[str]:
    """A docstring of wrapped lines. A line's own indent carries on to what it wraps."""
    margin = INDENT * depth
    found: list[str] = []
    for text in paragraphs:
        text = escaped(text).replace('"', '\\"')
        hanging = margin + (INDENT * 2 if text.startswith(INDENT) else "")
        found += textwrap.wrap(
            text,
            WIDTH,
            initial_indent=margin + ("" if found else '"""'),
            subsequent_indent=hanging,
            break_long_words=False,
            break_on_hyphens=False,
        ) or [""]
    if len(found) == 1 and len(found[0]) + 3 <= WIDTH:
        return [found[0] + '"""']
    return [*found, margin + '"""']


def _fitting(line: str) -> list[str]:
    return [line] if len(line) <= WIDTH else []


def _joined(parts: list[tuple[str, Expr]]) -> str:
    return ", ".join(label + inline(part) for label, part in parts)


def _bracketed(expr: Expr) -> tuple[str, list[tuple[str, Expr]], str]:
    if isinstance(expr, Call):
        parts = [("", arg) for arg in expr.args]
        parts += [(f"{name}=", arg) for name, arg in expr.kwargs.items()]
        return f"{_atom(expr.function)}(", parts, ")"
    if isinstance(expr, dict):
        return "{", [(f"{inline(k)}: ", v) for k, v in expr.items()], "}"
    opening, closing = ("[", "]") if isinstance(expr, list) else ("(", ")")
    return opening, [("", part) for part in expr], closing


def _atom(expr: Expr) -> str:
    return f"({inline(expr)})" if isinstance(expr, Operator) else inline(expr)


def _operands(expr: Operator) -> list[str]:
    level = _PRECEDENCE[expr.symbol]
    return [
        inline(operand)
        if isinstance(operand, Operator) and _PRECEDENCE[operand.symbol] > level
        else _atom(operand)
        for operand in expr.operands
    ]

"""The one exception that every refusal raises, and text that is safe to show."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class ConversionError(Exception):
    """The files cannot be converted exactly. The text gives the cause and remedy."""

    def __init__(self, message: str) -> None:
        super().__init__("\n".join(map(printable, message.split("\n"))))


def printable(text: object) -> str:
    """Spell out control characters, so that a file's text cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def did_you_mean(name: str, known: Iterable[str], likeness: float = 0.6) -> str:
    """A sentence to append that offers the nearest known name, or nothing."""
    by_lower_case = {option.lower(): option for option in known}
    near = get_close_matches(name.lower()[:80], by_lower_case, 1, likeness)
    return f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""


def listing(names: Iterable[str], most: int = 8) -> str:
    """Quoted names, cut short when there are many."""
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def dimensions(shape: Sequence[int]) -> str:
    """A shape as people write it: 1x3x473x473."""
    return "x".join(map(str, shape)) or "a scalar"

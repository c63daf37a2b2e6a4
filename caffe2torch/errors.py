"""The one exception that every refusal raises, and text that is safe to show."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class ConversionError(Exception):
    """The files cannot be converted exactly. The text gives the cause and remedy."""

    def __init__(self, message: str) -> None:
        super().__init__("\n".join(map(printable, message.split("\n"))))


def printable(text: object) -> str:
    """Spell out control characters, so that a file's text cannot drive a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append that offers the nearest known name, or nothing."""
    by_lower_case = {option.lower(): option for option in known}
    near = get_close_matches(name.lower()[:80], by_lower_case, 1)
    return f" Did you mean {by_lower_case[near[0]]!r}?" if near else ""


def if_misspelt(name: str, known: Iterable[str]) -> str:
    """The same for types and fields, where a name that is only alike is another thing.

    `strid` is a slip for `stride`. `stride_d`, `CReLU` and `Resample` are forks' own.
    """
    words = _words(name[:80])

    def is_slip(typed: str, meant: str) -> bool:
        """One letter is missing, extra, wrong or moved, but not the first."""
        if len(meant) < 3 or typed[0] != meant[0] or not (typed + meant).isalpha():
            return typed == meant
        return not _cuts(typed).isdisjoint(_cuts(meant))

    def is_meant(option: str) -> bool:
        own = _words(option) if len(words) > 1 else ["".join(_words(option))]
        alike = len(own) == len(words) and all(map(is_slip, words, own))
        return alike or "".join(own) == "".join(words)

    return did_you_mean(name, filter(is_meant, known))


def _cuts(word: str) -> set[str]:
    return {word[:at] + word[at + 1 :] for at in range(len(word) + 1)}


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+[a-z]*|[a-z]+|\d+", name)]


def listing(names: Iterable[str], most: int = 8) -> str:
    """Quoted names, cut short when there are many."""
    shown = [repr(name) for name in names]
    rest = f" and {len(shown) - most} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def dimensions(shape: Sequence[int]) -> str:
    """A shape as people write it: 1x3x473x473."""
    return "x".join(map(str, shape)) or "a scalar"

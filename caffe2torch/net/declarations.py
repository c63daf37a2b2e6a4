"""What a file declares: layer types, converters, formulas and dialect topics.

Declarations stay in the file that makes them until a registry collects them, so
running a plug-in changes nothing outside its own namespace.
"""

import pkgutil
import sys
from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

_KEY = "__declarations__"


def note_declared(*things: object) -> None:
    """Note things in the file that called the function which calls this one."""
    sys._getframe(2).f_globals.setdefault(_KEY, []).extend(things)


def declared_in(namespace: Mapping[str, Any]) -> list[Any]:
    return list(namespace.get(_KEY, ()))


def declared_under(*packages: str) -> Iterator[Any]:
    """The declarations of every file in these packages."""
    for package in packages:
        for file in pkgutil.iter_modules(import_module(package).__path__):
            yield from declared_in(vars(import_module(f"{package}.{file.name}")))

"""Where the paths in a solver, its nets and their lists lead on this machine."""

import os
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from glob import escape
from pathlib import Path, PureWindowsPath

from caffe2torch.formats.files import locate

_MOST_GUESSES = 8


@dataclass
class Paths:
    """With `searches`, a missing file gives way to one of its name nearby. That lets
    a job be checked to its end, but only the user can say that it is the right one.
    """

    rules: Mapping[str, str] = field(default_factory=dict)  # those of --path
    searches: bool = False
    guesses: dict[str, str] = field(default_factory=dict)  # further such rules
    _searched: int = 0

    def find(self, path: str, folder: Path) -> Path:
        """For a path from a file in that folder."""
        found = _mapped(path, self.rules) or locate(path, folder)
        is_moved = not (folder_of(path) and os.path.isdir(found.parent))
        if not (self.searches and is_moved) or os.path.exists(found):
            return found
        if (guess := _mapped(path, self.guesses)) and os.path.exists(guess):
            return guess
        if self._searched < 10 * _MOST_GUESSES and len(self.guesses) < _MOST_GUESSES:
            self._searched += 1
            for old, new, guess in _nearby(path, folder):
                self.guesses[path if old in self.guesses else old] = str(
                    guess if old in self.guesses else new
                )
                return guess
        return found

    def advice(self) -> str:
        flags = (shlex.quote(f"{old}={new}") for old, new in self.guesses.items())
        return (
            "Some paths lead nowhere, but files of those names are nearby. If they are "
            "the right ones, add:\n  " + " ".join(f"--path {one}" for one in flags)
        )


def folder_of(path: str) -> str:
    """As the file spells it, with either kind of slash."""
    return path[: max(path.rfind("/"), path.rfind("\\"), 0)]


def _mapped(path: str, rules: Mapping[str, str]) -> Path | None:
    for old in sorted(rules, key=len, reverse=True):
        start = old.rstrip("/\\")
        rest = path[len(start) :]
        if path.startswith(start) and rest[:1] in ("", "/", "\\"):
            inner = rest.replace("\\", "/").lstrip("/")
            return Path(os.path.normpath(rules[old]), inner)
    return None


def _nearby(path: str, folder: Path) -> Iterator[tuple[str, Path, Path]]:
    """Each rule that leads the path to a file, and that file. The best is first."""
    parts = PureWindowsPath(path).parts[-4:]
    for start in range(PureWindowsPath(*parts).anchor != "", len(parts)):
        end, old = "/".join(parts[start:]), path
        for _ in parts[start:]:
            old = folder_of(old)
        for base in (folder, Path()):
            for guess in (base / end, *sorted(base.glob(f"*/{escape(end)}"))):
                if os.path.exists(guess) and ".." not in parts[start:]:
                    new = guess.parents[len(parts) - start - 1]
                    yield (old, new, guess) if old else (path, guess, guess)

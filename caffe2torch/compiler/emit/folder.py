"""Writes a converted folder whole or not at all, and never over the user's own work."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from caffe2torch.formats.manifest import MANIFEST_FILE, Manifest
from caffe2torch.formats.writing import (
    check_replaceable,
    checksum,
    identity,
    scratch_in,
)

Writer = Callable[[Path], Manifest]


def write_folder(
    folder: Path,
    fill: Writer,
    force: bool,
    command: str = "convert",
    inputs: Iterable[Path] = (),
) -> None:
    """`fill` writes all but the manifest into the empty folder that it is given.

    Under "files", the manifest that it returns has the checksums that it knows. Other
    files in the folder stay, and those of another `command` count as the user's.
    Of the user's files, not even `force` replaces the `inputs`.
    """
    shown, folder = folder, Path(os.path.realpath(folder))
    # Staging in the nearest folder that exists keeps the last step a rename.
    base = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
    with scratch_in(base, shown) as scratch:
        staged = Path(scratch, "new", folder.relative_to(base))
        staged.mkdir(parents=True)
        manifest = {**fill(staged), "command": command}
        known = manifest.get("files", {})
        new = {p.name: known.get(p.name) or checksum(p) for p in staged.iterdir()}
        ours = untouched_files(folder, command)
        theirs = {identity(path) for path in inputs} - {None}
        sources = [n for n in new if n not in ours and identity(folder / n) in theirs]
        for name in sources:
            if (
                checksum(folder / name) == new[name]
            ):  # it is its own copy, and stays theirs
                del new[name]
                (staged / name).unlink()
        precious = [folder / name for name in sources]
        check_replaceable(
            folder, [*new, MANIFEST_FILE], ours.__contains__, force, precious
        )
        kept = _still_needed(folder, ours, new)
        manifest["files"] = dict(sorted({**kept, **new}.items()))
        (staged / MANIFEST_FILE).write_bytes(_sealed(manifest))
        if folder == base:
            _replace_files(folder, staged, scratch, ours.keys() - kept)
        else:
            first = folder.relative_to(base).parts[0]
            Path(scratch, "new", first).rename(base / first)


def check_folder(folder: Path, names: Iterable[str], force: bool, command: str) -> None:
    """Refuse now what `write_folder` would refuse after the work."""
    ours = untouched_files(folder, command)
    check_replaceable(folder, [*names, MANIFEST_FILE], ours.__contains__, force)


def untouched_files(folder: Path, command: str) -> dict[str, str | None]:
    """The files that are still as the command wrote them, with their checksums."""
    try:
        text = (folder / MANIFEST_FILE).read_bytes()
        manifest = json.loads(text)
        recorded = dict(manifest["files"])
        present = os.listdir(folder)
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return {}
    if manifest.get("command", "convert") != command:
        return {}
    found = {name: checksum(folder / name) for name in present if recorded.get(name)}
    ours = {name: it for name, it in found.items() if it == recorded[name]}
    return {**ours, MANIFEST_FILE: None} if text == _sealed(manifest) else ours


def _still_needed(
    folder: Path, ours: dict[str, str | None], new: Iterable[str]
) -> dict[str, str | None]:
    """Data that is no longer written, but that code of the user's may read."""
    written = {*new, MANIFEST_FILE}
    if {path.name for path in folder.glob("*.py")} <= {*ours, *written}:
        return {}
    return {n: it for n, it in ours.items() if n not in written and n[-3:] != ".py"}


def _replace_files(folder: Path, staged: Path, backups: Path, old: set[str]) -> None:
    new = sorted(os.listdir(staged))
    going = old | {name for name in new if os.path.lexists(folder / name)}
    moves = [(folder / name, backups / name) for name in sorted(going)]
    moves += [(staged / name, folder / name) for name in new]
    # Python trusts cached bytecode if the source's size and second are unchanged.
    for path in folder.glob("__pycache__/*.pyc"):
        if path.name.partition(".")[0] + ".py" in going:
            with suppress(OSError):
                path.unlink()
    with ExitStack() as undo:
        for source, target in moves:
            undo.callback(_move_back, source, target)
            source.rename(target)
        undo.pop_all()


def _move_back(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        target.rename(source)


def _sealed(manifest: Manifest) -> bytes:
    """The manifest's text, with a checksum of its own content to show any edit."""
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    digest = hashlib.sha256(json.dumps(content).encode()).hexdigest()
    return json.dumps({**content, "checksum": digest}, indent=1).encode() + b"\n"

"""Writes the output folder whole or not at all, and never over the user's own work."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Collection
from contextlib import ExitStack
from pathlib import Path

from caffe2torch.errors import ConversionError, listing, printable
from caffe2torch.formats.files import open_file
from caffe2torch.formats.manifest import MANIFEST_FILE, Manifest
from caffe2torch.formats.writing import scratch_in

Writer = Callable[[Path], Manifest]


def write_folder(folder: Path, fill: Writer, force: bool) -> None:
    """`fill` writes all but the manifest into the empty folder that it is given.

    Under "files", the manifest that it returns has the checksums that it knows.
    """
    shown, folder = folder, folder.resolve()
    # Staging in the nearest folder that exists keeps the last step a rename.
    base = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    with scratch_in(base, shown) as scratch:
        staged = Path(scratch, "new", folder.relative_to(base))
        staged.mkdir(parents=True)
        manifest = fill(staged)
        manifest["files"] = {
            path.name: manifest["files"].get(path.name) or _checksum(path)
            for path in sorted(staged.iterdir())
        }
        (staged / MANIFEST_FILE).write_bytes(_sealed(manifest))
        if folder == base:
            _replace_files(folder, staged, scratch, force)
        else:
            first = folder.relative_to(base).parts[0]
            Path(scratch, "new", first).rename(base / first)


def _replace_files(folder: Path, staged: Path, backups: Path, force: bool) -> None:
    present = {path.name for path in folder.iterdir()}
    new = {path.name for path in staged.iterdir()}
    ours = _untouched_files(folder, present)
    if foreign := sorted(name for name in new & present if (folder / name).is_dir()):
        raise ConversionError(
            f"{printable(folder)} has a folder named {listing(foreign)}. Move it away."
        )
    if (foreign := sorted((new & present) - ours)) and not force:
        raise ConversionError(
            f"{printable(folder)} has files that were edited, or that caffe2torch did "
            f"not write: {listing(foreign)}. Choose another folder with -o, or pass "
            "--force to replace them."
        )
    moves = [(folder / name, backups / name) for name in sorted((new & present) | ours)]
    moves += [(staged / name, folder / name) for name in sorted(new)]
    with ExitStack() as undo:
        for source, target in moves:
            undo.callback(_move_back, source, target)
            source.rename(target)
        undo.pop_all()
    # Python trusts cached bytecode if the source's size and second are unchanged.
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)


def _move_back(source: Path, target: Path) -> None:
    if not source.exists():
        target.rename(source)


def _untouched_files(folder: Path, present: Collection[str]) -> set[str]:
    """The files of an earlier conversion that are still as it wrote them."""
    try:
        text = (folder / MANIFEST_FILE).read_bytes()
        manifest = json.loads(text)
        recorded = dict(manifest["files"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return set()
    names = {
        name
        for name in recorded
        if name in present and recorded[name] == _checksum(folder / name)
    }
    return names | {MANIFEST_FILE} if text == _sealed(manifest) else names


def _checksum(path: Path) -> str | None:
    try:
        return open_file(path).sha256
    except ConversionError:  # emptied or unreadable, so not as we left it
        return None


def _sealed(manifest: Manifest) -> bytes:
    """The manifest's text, with a checksum of its own content to show any edit."""
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    checksum = hashlib.sha256(json.dumps(content).encode()).hexdigest()
    return json.dumps({**content, "checksum": checksum}, indent=1).encode() + b"\n"

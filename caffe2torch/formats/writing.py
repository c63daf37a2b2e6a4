"""The one writer. It leaves a whole file or else what was there, and replaces only
what the same command wrote and nobody has edited since.

`OwnFiles` and `own_file` write results. A converted folder has its checksums in its
manifest instead, and goes through `compiler/emit/folder.py`.
"""

import hashlib
import json
import os
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from caffe2torch.errors import ConversionError, listing

LEDGER_FILE = ".caffe2torch"
_ENDING_SIGNALS = [s for s in signal.Signals if s.name in ("SIGTERM", "SIGHUP")]


class OwnFiles:
    """One command's files in a folder, which is made when the first is written.

    A hidden ledger there gets a line with each file's checksum. It is only appended
    to, so threads and processes can share it. A name may lead into a subfolder.
    """

    def __init__(self, folder: Path, command: str, force: bool = False) -> None:
        self.folder, self.command, self.force = folder, command, force
        # By name: the checksum, and the length that it covers while a file may grow.
        self._entries: dict[str, tuple[str | None, int | None]] = {}
        with suppress(OSError):
            for line in (folder / LEDGER_FILE).read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # a full disk cut the line
                    writer, name, digest, length = json.loads(line)
                    if writer == command:
                        self._entries[name] = digest, length and int(length)

    def owns(self, name: str) -> bool:
        digest, length = self._entries.get(name, (None, None))
        return bool(digest) and digest == checksum(self.folder / name, length)

    def check(self, names: Iterable[str], inputs: Iterable[Path | None] = ()) -> None:
        """Call it before the work. Not even `force` lets an input be replaced."""
        check_replaceable(self.folder, names, self.owns, self.force, inputs)

    def write(self, name: str, content: bytes) -> None:
        """It takes bytes, since Pillow, for one, overlooks a short write to a file."""
        target = self.folder / name
        with scratch_in(target.parent, target) as staged:
            target.parent.mkdir(parents=True, exist_ok=True)
            staged.write_bytes(content)
            self.check([name])
            self._record(name, hashlib.sha256(content).hexdigest())
            staged.replace(target)

    @contextmanager
    def staged(self, name: str) -> Iterator[Path]:
        """A path for a library to write to. Files that it puts beside it come along."""
        target = self.folder / name
        with scratch_in(target.parent, target) as scratch:
            scratch.mkdir(parents=True)
            yield scratch / target.name
            made = {
                Path(name).with_name(path.name).as_posix(): path
                for path in scratch.iterdir()
            }
            self.check(made)
            for each, path in made.items():
                self._record(each, checksum(path))
                path.replace(self.folder / each)

    def append(self, name: str, content: bytes) -> None:
        """Add to a log that `write` began. Until `seal`, any longer log is ours too."""
        path = self.folder / name
        with writing(path):
            digest, length = self._entries[name]
            if length is None:
                self._record(name, digest, path.stat().st_size)
            with path.open("ab") as file:
                file.write(content)

    def seal(self, name: str) -> None:
        """Take a file as it now is for ours."""
        with writing(self.folder / name):
            self._record(name, checksum(self.folder / name))

    def _record(self, name: str, digest: str | None, length: int | None = None) -> None:
        if self._entries.get(name) != (digest, length):
            line = "\n" + json.dumps([self.command, name, digest, length])
            with (self.folder / LEDGER_FILE).open("ab") as ledger:
                ledger.write(line.encode())
            self._entries[name] = digest, length


@dataclass(frozen=True)
class OwnFile:
    files: OwnFiles
    name: str

    def write(self, content: bytes) -> None:
        self.files.write(self.name, content)

    @contextmanager
    def staged(self) -> Iterator[Path]:
        with self.files.staged(self.name) as path:
            yield path


def own_file(
    path: Path, command: str, force: bool, inputs: Iterable[Path | None] = ()
) -> OwnFile:
    """A single result, checked now and written once the work is done."""
    if os.path.islink(path):
        path = Path(os.path.realpath(path))
    files = OwnFiles(path.parent, command, force)
    files.check([path.name], inputs)
    return OwnFile(files, path.name)


def check_replaceable(
    folder: Path,
    names: Iterable[str],
    is_ours: Callable[[str], bool],
    force: bool,
    inputs: Iterable[Path | None] = (),
) -> None:
    # The file system is asked for each name, since it may ignore case.
    present = [name for name in names if os.path.lexists(folder / name)]
    precious = {identity(path) for path in inputs if path and present} - {None}
    for path in (folder / name for name in present):
        if identity(path) in precious:
            raise ConversionError(
                f"A result would replace {path}, which is an input. Choose another "
                "place."
            )
        if os.path.exists(path) and not os.path.isfile(path):
            raise ConversionError(
                f"Cannot write {path}: a folder or a device has that name. Choose "
                "another place."
            )
    if not force and (foreign := [name for name in present if not is_ours(name)]):
        raise ConversionError(
            f"This would replace {listing(foreign)} in {os.path.abspath(folder)}, "
            "which this command did not write, or which you have edited. Choose "
            "another place, or pass --force."
        )


def identity(path: Path) -> tuple[int, int] | None:
    """The same for every name and link of one file."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def checksum(path: Path, length: int | None = None) -> str | None:
    """The SHA-256 of a file, or of its start. None if it cannot be read."""
    if not os.path.isfile(path):
        return None
    digest, left = hashlib.sha256(), sys.maxsize if length is None else length
    try:
        with path.open("rb") as file:
            while part := file.read(min(left, 1 << 20)):
                digest.update(part)
                left -= len(part)
    except OSError:
        return None
    return digest.hexdigest()


@contextmanager
def scratch_in(folder: Path, target: Path) -> Iterator[Path]:
    """An unused hidden path in a folder, cleared afterwards. Errors name the target.

    What is made there has the user's usual permissions, unlike in `tempfile`'s folders.
    """
    scratch = folder / f".caffe2torch-{os.urandom(8).hex()}"
    with writing(target), unwinding_on_sigterm():
        try:
            try:
                yield scratch
            finally:
                _clear(scratch)
        finally:  # for a signal that came during the first attempt
            _clear(scratch)


def _clear(path: Path) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path)
    elif os.path.exists(path):
        path.unlink()


@contextmanager
def whole(target: Path) -> Iterator[Path]:
    """A path to make a file at, which then replaces the target, whoever wrote that.

    It is only for functions that a program calls to save a file, such as `net.save`.
    """
    with scratch_in(target.parent, target) as staged:
        yield staged
        staged.replace(target)


@contextmanager
def writing(target: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConversionError(
            f"Cannot write {target}: {error.strerror or error}. Make room, or choose "
            "another place."
        ) from None


@contextmanager
def unwinding_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends Python on the spot, with scratch files in place.

    Only the main thread can change that, so it enters this while other threads write.
    """

    def unwind(number: int, _: object) -> None:
        signal.signal(number, signal.SIG_IGN)  # a second would cut the clearing short
        sys.exit(128 + number)

    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():
            for number in _ENDING_SIGNALS:
                if signal.getsignal(number) is signal.SIG_DFL:
                    restore.callback(signal.signal, number, signal.SIG_DFL)
                    signal.signal(number, unwind)
        yield

"""Opening the user's files."""

import hashlib
import mmap
import os
import stat
from concurrent.futures import Future
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from threading import Thread
from typing import IO

from caffe2torch.errors import ConversionError, printable

AnyPath = str | PathLike[str]
Readable = AnyPath | bytes | bytearray | memoryview | IO[bytes] | IO[str]
_WORTH_A_THREAD = 4 << 20  # bytes


@dataclass(frozen=True, eq=False)  # or hashing one would read the whole file
class SourceFile:
    """A file mapped into memory, so that its size costs no heap."""

    path: Path
    data: memoryview

    def __str__(self) -> str:
        return printable(self.path)

    def at(self, line: int) -> str:
        """The start of a message. A net from a binary file has no lines."""
        return f"{self}, line {line}" if line else str(self)

    @cached_property
    def _digest(self) -> Future[str]:
        digest: Future[str] = Future()

        def compute() -> None:
            digest.set_result(hashlib.sha256(self.data).hexdigest())

        if len(self.data) < _WORTH_A_THREAD:
            compute()
        else:  # a daemon, so that a refusal need not wait for it
            Thread(target=compute, daemon=True).start()
        return digest

    def start_hashing(self) -> None:
        """Let `sha256` be computed beside other work."""
        self._digest.done()

    @property
    def sha256(self) -> str:
        return self._digest.result()


class MemoryFile(SourceFile):
    """Content that stands in for a path."""

    def __fspath__(self) -> str:
        return str(self.path)


def as_path(given: Readable, what: str) -> AnyPath:
    """A path as it is. Bytes or an open file become something that passes for one."""
    if isinstance(given, str | PathLike):
        return given
    name = getattr(given, "name", None)  # the files that a net names are beside it
    try:
        content = given.read() if hasattr(given, "read") else given
        data = (
            content.encode() if isinstance(content, str) else bytes(memoryview(content))
        )
    except (OSError, TypeError, ValueError) as error:
        raise ConversionError(
            f"Cannot read the {what}: {error}. Give a path, bytes, or a file that is "
            "open in binary mode."
        ) from None
    if not data:
        raise ConversionError(f"The {what} given is empty, or was read to its end.")
    return MemoryFile(
        Path(name if isinstance(name, str) else f"<{what}>"), memoryview(data)
    )


def open_file(path: AnyPath) -> SourceFile:
    if isinstance(path, MemoryFile):
        return path
    path = Path(path)
    shown = printable(path)
    try:
        status = path.stat()  # first, since opening a pipe would wait for its writer
        if stat.S_ISDIR(status.st_mode):
            raise ConversionError(f"{shown} is a folder. Name a file inside it.")
        if not stat.S_ISREG(status.st_mode):
            raise ConversionError(
                f"{shown} is a pipe or a device. Save its content to a file first."
            )
        if not status.st_size:
            raise ConversionError(f"{shown} is empty. Download or copy it again.")
        with path.open("rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ConversionError(
            f"Cannot read {shown}: {reason}. Check the path."
        ) from None
    return SourceFile(path, memoryview(data))


def locate(path: str, folder: Path) -> Path:
    """A path from a prototxt in that folder: beside the file, or else from here."""
    return folder / path if os.path.exists(folder / path) else Path(path)

"""Opening the user's files."""

import hashlib
import mmap
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path

from caffe2torch.errors import ConversionError, printable

AnyPath = str | PathLike[str]


@dataclass(frozen=True)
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
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


def open_file(path: AnyPath) -> SourceFile:
    path = Path(path)
    try:
        with path.open("rb") as file:
            if not file.peek(1):
                raise ConversionError(
                    f"{printable(path)} is empty. Download or copy it again."
                )
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    except OSError as error:
        raise ConversionError(
            f"Cannot read {printable(path)}: {error.strerror}. Check the path."
        ) from None
    return SourceFile(path, memoryview(data))

"""Writing that leaves a whole file or folder, or else what was there."""

import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from caffe2torch.errors import ConversionError


@contextmanager
def scratch_in(folder: Path, target: Path) -> Iterator[Path]:
    """An unused hidden path in a folder, cleared afterwards. Errors name the target."""
    scratch = folder / f".caffe2torch-{os.urandom(8).hex()}"
    with writing(target), _unwinding_on_sigterm():
        try:
            yield scratch
        finally:
            if scratch.is_dir():
                shutil.rmtree(scratch)
            elif scratch.exists():
                scratch.unlink()


@contextmanager
def whole(target: Path) -> Iterator[Path]:
    """A path to make a file or folder at, which then takes the target's place."""
    with scratch_in(target.parent, target) as staged:
        yield staged
        with scratch_in(target.parent, target) as old:
            if staged.is_dir() and target.is_dir():
                target.rename(old)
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
def _unwinding_on_sigterm() -> Iterator[None]:
    """By default SIGTERM ends Python on the spot, with the scratch folder in place."""
    with ExitStack() as restore:
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
            restore.callback(signal.signal, signal.SIGTERM, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        yield

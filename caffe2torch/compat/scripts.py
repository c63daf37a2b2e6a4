"""Runs a script, a module or a command as `python` does."""

import os
import re
import runpy
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Literal

from caffe2torch.errors import ConversionError, printable

Kind = Literal["script", "module", "command"]

# How Python 3 stumbles over what was written for Python 2.
_PYTHON_2 = re.compile(
    r"Missing parentheses in call to|multiple exception types must be parenthesized"
    r"|inconsistent use of tabs|leading zeros in decimal"
    r"|name '(xrange|unicode|basestring|raw_input|execfile|long|reduce)' is not"
    r"|has no attribute '(iteritems|itervalues|iterkeys|has_key)'"
    r"|No module named '(cPickle|cStringIO|StringIO|Queue|urllib2|ConfigParser)'"
)
_OLD_PRINT = re.compile(r"\s*print\s+[^\s(=]")


def run_as_main(kind: Kind, target: str, arguments: Sequence[str]) -> None:
    """An exception that the program does not catch ends it with its own traceback."""
    if kind == "script" and target != "-":
        file = os.path.join(target, "__main__.py") if os.path.isdir(target) else target
        if not os.path.exists(file):
            raise ConversionError(f"Cannot find {printable(file)}. Check the path.")
    sys.argv = [{"script": target, "module": "-m", "command": "-c"}[kind], *arguments]
    folders = {"script": str(Path(target).resolve().parent), "module": os.getcwd()}
    if not getattr(sys.flags, "safe_path", sys.flags.isolated):
        sys.path[0] = folders.get(kind, "")
    try:
        if kind == "module":
            runpy.run_module(target, run_name="__main__", alter_sys=True)
        elif kind == "command":
            _execute(target, "<string>")
        elif target == "-":
            _execute(sys.stdin.buffer.read(), "<stdin>")
        elif os.path.isdir(target):
            runpy.run_path(target, run_name="__main__")
        else:
            _execute(Path(target).read_bytes(), os.path.abspath(target))
    except (Exception, KeyboardInterrupt) as error:  # noqa: BLE001, the user's code
        own = _own_frames(error)
        sys.excepthook(type(error), error.with_traceback(own), own)
        if advice := _python_2_advice(error):
            print(advice, file=sys.stderr)
        sys.exit(130 if isinstance(error, KeyboardInterrupt) else 1)


def _execute(source: str | bytes, filename: str) -> None:
    """Unlike runpy's, this `__main__` stays, for threads and for exit handlers."""
    main = sys.modules["__main__"] = ModuleType("__main__")
    if isinstance(source, bytes):
        main.__file__ = filename
    exec(compile(source, filename, "exec", dont_inherit=True), vars(main))  # noqa: S102


def _own_frames(error: BaseException) -> TracebackType | None:
    """Without the launcher's frames; and for a refusal, without those that made it."""
    package = str(Path(__file__).parents[1])
    first = error.__traceback__
    while first and first.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        first = first.tb_next
    last = frame = first
    while frame:
        if not frame.tb_frame.f_code.co_filename.startswith(package):
            last = frame
        frame = frame.tb_next
    if last and isinstance(error, ConversionError):
        last.tb_next = None
    return first


def _python_2_advice(error: BaseException) -> str | None:
    frames = traceback.extract_tb(error.__traceback__)
    file, line = frames[-1].filename if frames else None, ""
    if isinstance(error, SyntaxError):
        file, line = error.filename, error.text or ""
    if not (file and (_PYTHON_2.search(str(error)) or _OLD_PRINT.match(line))):
        return None
    shown = printable(file)
    return (
        f"\n{shown} is written for Python 2. Update it, which keeps a backup:\n"
        f"  pip install fissix && python -m fissix -w {shown}\n"
        "Then replace tabs in its indents with 8 spaces, and write // where it divides "
        "whole numbers."
    )

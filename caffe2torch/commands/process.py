"""Settings of the whole process that make large tensors quicker. Only the command line
may take that liberty, and it does so before it imports NumPy.
"""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from glibc's malloc.h


def tune_process() -> None:
    # NumPy and torch take turns, so idle threads that spin would hold the other up.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # Each blob would otherwise be mapped afresh, and fault its pages in one by one.
    if platform.libc_ver()[0] == "glibc":
        for option, value in (
            (_MMAP_MAX, 0),
            (_TRIM_THRESHOLD, 1 << 30),
            (_ARENA_MAX, 1),
        ):
            ctypes.CDLL(None).mallopt(option, value)

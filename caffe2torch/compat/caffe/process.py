"""pycaffe's functions for the whole process: the device, the seed and the log."""

import os
import sys
import time
import warnings
from datetime import datetime

import numpy as np
import torch

from caffe2torch.compat.session import SESSION
from caffe2torch.compiler.lowering.plugins import registry_with
from caffe2torch.errors import ConversionError, printable


def set_mode_cpu() -> None:
    SESSION.use_gpu = False


def set_mode_gpu() -> None:
    SESSION.use_gpu = torch.cuda.is_available()
    if not SESSION.use_gpu:
        warnings.warn("PyTorch finds no GPU, so this runs on the CPU.", stacklevel=2)


def set_device(number: int) -> None:
    count = torch.cuda.device_count()
    SESSION.gpu = number if 0 <= number < count else 0
    if count and SESSION.gpu != number:
        warnings.warn(f"There is no GPU {number}, so this uses GPU 0.", stacklevel=2)


def set_random_seed(seed: int) -> None:
    SESSION.random = np.random.default_rng(seed)
    torch.manual_seed(seed)


def layer_type_list() -> list[str]:
    kinds = registry_with(SESSION.plugins).traits
    return sorted({"Python", *(kind for kind in kinds if "." not in kind)})


def init_log(level: int = 0, stderr: bool = True) -> None:
    SESSION.log_level = level


def log(text: str) -> None:
    """A line in glog's form, which the tools that plot Caffe's logs can parse."""
    level = SESSION.log_level or os.environ.get("GLOG_minloglevel", "0")  # noqa: SIM112
    if str(level) == "0":
        stamp = f"{datetime.now().astimezone():I%m%d %H:%M:%S.%f} {os.getpid()}"
        print(f"{stamp} caffe2torch] {printable(text)}", file=sys.stderr)


def has_nccl() -> bool:
    return False


def solver_count() -> int:
    return 1


def solver_rank() -> int:
    return 0


def set_solver_count(count: int) -> None:
    _one_solver(count == 1)


def set_solver_rank(rank: int) -> None:
    _one_solver(rank == 0)


def set_multiprocess(several: bool) -> None:
    _one_solver(not several)


def _one_solver(holds: bool) -> None:
    if not holds:
        raise ConversionError(
            "caffe2torch has no caffe.NCCL, so a script has one solver. For several "
            "GPUs, run `caffe2torch train` under torchrun."
        )


class Timer:
    def __init__(self) -> None:
        self._started: float | None = None
        self._seconds = 0.0

    def start(self) -> None:
        self._started = self._now()

    def stop(self) -> None:
        if self._started is not None:
            self._seconds, self._started = self._now() - self._started, None

    @property
    def ms(self) -> float:
        self.stop()
        return 1000 * self._seconds

    @staticmethod
    def _now() -> float:
        if SESSION.use_gpu:
            torch.cuda.synchronize(SESSION.device)
        return time.perf_counter()

"""A job that is ready to run. `from_solver.py` and `from_folder.py` each make one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from torch import nn

from caffe2torch.commands.launch import Processes
from caffe2torch.commands.train.datasets import Samples
from caffe2torch.commands.train.reports import Figures, last_logged
from caffe2torch.commands.train.settings import Settings
from caffe2torch.commands.train.snapshots import (
    Snapshot,
    WriteModel,
    read_snapshot,
    snapshots_in,
)
from caffe2torch.compiler.structure.tree import Tree
from caffe2torch.errors import ConversionError
from caffe2torch.formats.files import open_file
from caffe2torch.formats.solverstate import read_solverstate
from caffe2torch.runtime.solver import Solver

Row = tuple[str, str]  # of what is printed at the start


@dataclass(frozen=True)
class Timetable:
    """In iterations, under the names that a solver file has for them. 0 is never."""

    max_iter: int
    iter_size: int = 1
    test_interval: int = 0
    test_initialization: bool = True
    snapshot: int = 0
    snapshot_after_train: bool = True
    display: int = 20
    average_loss: int = 20

    def asked(self, settings: Settings) -> "Timetable":
        return replace(
            self,
            test_interval=settings.test_interval or self.test_interval,
            snapshot=settings.snapshot_interval or self.snapshot,
        )


class Test(Protocol):
    def __call__(self, model: nn.Module, turn: int, processes: Processes) -> Figures:
        """The same in every process. `turn` counts the tests of a run."""


@dataclass(frozen=True)
class Start:
    """Where a run writes, and where it goes on from."""

    folder: Path
    seed: int
    options: dict[str, Any]  # what it cannot change when it resumes
    snapshot: Snapshot | None


@dataclass(frozen=True)
class Job:
    settings: Settings
    start: Start
    timetable: Timetable
    name: str
    model: nn.Module  # the solver's may wrap it
    solver: Solver
    datasets: Sequence[Samples]
    tests: Sequence[Sequence[Test]]  # the figures of each group share a row
    write_model: WriteModel
    rows: Sequence[Row]
    tree: Callable[[], Tree | None]  # which names the model's layers in messages
    criterion: Tree | None = None
    gpu: int | None = 0
    if_diverged: str = "Lower --learning-rate."


def find_start(
    settings: Settings, default_folder: Path, options: dict[str, Any], seed: int = 0
) -> Start:
    folder, given = settings.folder or default_folder, settings.snapshot
    found = snapshots_in(folder)
    # A run that went back to an earlier snapshot leaves later ones, but not in its log.
    reached = last_logged(folder)
    latest = max((n for n in found if n <= reached), default=max(found, default=None))
    is_inside = given is not None and given.parent.resolve() == folder.resolve()
    if latest is not None and not (settings.resume or is_inside):
        raise ConversionError(
            f"{folder} holds the snapshots of an earlier run. Continue it with "
            "--resume, or choose another folder with -o."
        )
    path = found[latest] if settings.resume and latest is not None else given
    if path and path.is_file():
        iteration = read_solverstate(open_file(path)).iteration
        snapshot: Snapshot | None = Snapshot(path, iteration, seed, options)
    else:
        snapshot = read_snapshot(path, options) if path else None
    seed = snapshot.seed if snapshot else seed
    return Start(
        folder, seed if settings.seed is None else settings.seed, options, snapshot
    )

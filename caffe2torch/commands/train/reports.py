"""What a job tells: a progress bar or plain lines, and a CSV log."""

import csv
import io
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean

from torch import Tensor

from caffe2torch.commands.evaluate.scores import TITLES
from caffe2torch.commands.progress import Progress
from caffe2torch.commands.train.snapshots import COMMAND, Snapshot
from caffe2torch.compiler.objective.objective import unique
from caffe2torch.errors import printable
from caffe2torch.formats.manifest import MANIFEST_FILE
from caffe2torch.formats.writing import OwnFiles

LOG_FILE = "log.csv"
PLOT_FILE = "progress.png"
OWN_COLUMNS = ("iteration", "net", "rate")
SCORES = tuple(title.short for title in TITLES.values())
# What picks the best snapshot: the first of these that a test has, times this sign.
_MERITS = {TITLES["s_measure"].short: 1, TITLES["miou"].short: 1, "total": -1}
_MOST_VALUES = 32  # of a metric with one for each class
_USUAL_DISPLAY = 20

Figures = dict[str, float]
Row = dict[str, str]


def figures(terms: Mapping[str, Tensor]) -> Figures:
    """The terms' values, under names that the log's other columns do not have."""
    found: Figures = {}
    for name, term in terms.items():
        values = term.reshape(-1).tolist() if term.numel() <= _MOST_VALUES else []
        for at, value in enumerate(values):
            wish = printable(name if len(values) == 1 else f"{name}[{at}]")
            found[unique(wish, {*OWN_COLUMNS, *SCORES, *found})] = value
    return found


def shown(values: Figures) -> str:
    return "  ".join(
        f"{name} {value:{'.3f' if name in SCORES else '.5g'}}"
        for name, value in values.items()
    )


def judged(found: Mapping[str, float]) -> str | None:
    """The figure by which tests are compared."""
    return next((name for name in _MERITS if name in found), None)


def is_better(found: Figures, best: Mapping[str, float] | None) -> bool:
    if not (name := judged(found)) or not math.isfinite(found[name]):
        return False
    return (
        not best or name not in best or (found[name] - best[name]) * _MERITS[name] > 0
    )


def read_log(folder: Path) -> list[Row]:
    """The whole rows, if there is a log."""
    with suppress(OSError, csv.Error):
        text = (folder / LOG_FILE).read_text("utf-8-sig", "replace")
        return [
            row
            for row in csv.DictReader(io.StringIO(text))
            if row.get("iteration", "").isdecimal()
            and "net" in row
            and None not in (*row, *row.values())
        ]
    return []


def last_logged(folder: Path) -> int:
    return max((int(row["iteration"]) for row in read_log(folder)), default=-1)


class Log:
    """One row an iteration or test. Rows from after the run's start are dropped."""

    def __init__(self, folder: Path, start: Snapshot | None, force: bool) -> None:
        self.folder, self.start = folder, start.iteration if start else 0
        self.columns = list(OWN_COLUMNS[:2])
        # Release 0.1.0 kept no record of which files it wrote.
        if start and not (start.path / MANIFEST_FILE).exists():
            force |= start.path.parent.resolve() == folder.resolve()
        self.files = OwnFiles(folder, COMMAND, force)
        self.files.check([LOG_FILE, PLOT_FILE])

    @contextmanager
    def writing(self) -> Iterator[None]:
        # The tests of the iteration at which a run starts are run again.
        rows = [
            row
            for row in read_log(self.folder)
            if int(row["iteration"]) + (row["net"] != "train") <= self.start
        ]
        self._rewrite(rows, rows[0] if rows else ())
        try:
            yield
        finally:
            self.files.seal(LOG_FILE)

    def add(self, iteration: int, net: str, values: Figures) -> None:
        # A spreadsheet would run a name that starts like a formula.
        cells = {"'" * (k[:1] in "=+-@") + k: f"{v:.8g}" for k, v in values.items()}
        if not cells.keys() <= set(self.columns):
            self._rewrite(read_log(self.folder), cells)
        row = {**cells, "iteration": str(iteration), "net": net}
        self.files.append(LOG_FILE, self._lines([row]))

    def _rewrite(self, rows: Iterable[Row], columns: Iterable[str]) -> None:
        self.columns = list(dict.fromkeys([*self.columns, *columns]))
        header = {name: name for name in self.columns}
        self.files.write(LOG_FILE, self._lines([header, *rows]))

    def _lines(self, rows: Iterable[Row]) -> bytes:
        csv.DictWriter(text := io.StringIO(), self.columns).writerows(rows)
        return text.getvalue().encode()


class TrainingProgress(Progress):
    """Each term's mean over the last `window` iterations, every `display` of them."""

    def __init__(self, start: int, end: int, display: int, window: int) -> None:
        super().__init__(end, start)
        self.display = display or _USUAL_DISPLAY
        self.recent: deque[Figures] = deque(maxlen=window)

    def advance(self, iteration: int, learning_rate: float, terms: Figures) -> None:
        self.recent.append(terms)
        means = {name: fmean(one[name] for one in self.recent) for name in terms}
        due = iteration in (self.start + 1, self.end) or iteration % self.display == 0
        self.show(iteration, f"{shown(means)}  learning rate {learning_rate:.3g}", due)

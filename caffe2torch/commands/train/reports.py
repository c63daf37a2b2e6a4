"""What a job tells: a progress bar or plain lines, and a CSV log."""

import csv
import io
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from statistics import fmean

from torch import Tensor

from caffe2torch.commands.progress import Progress
from caffe2torch.compiler.objective.objective import unique
from caffe2torch.errors import ConversionError, printable
from caffe2torch.formats.writing import whole

LOG_FILE = "log.csv"
_OWN_COLUMNS = ("iteration", "net", "rate")
_MOST_VALUES = 32  # of a metric with one for each class
_USUAL_DISPLAY = 20

Figures = dict[str, float]


def figures(terms: Mapping[str, Tensor], beside: Collection[str] = ()) -> Figures:
    """The terms' values, under names that the log's other columns do not have."""
    found: Figures = {}
    for name, term in terms.items():
        values = term.reshape(-1).tolist() if term.numel() <= _MOST_VALUES else []
        for at, value in enumerate(values):
            wish = printable(name if len(values) == 1 else f"{name}[{at}]")
            found[unique(wish, {*_OWN_COLUMNS, *beside, *found})] = value
    return found


def shown(values: Figures) -> str:
    return "  ".join(f"{name} {value:.5g}" for name, value in values.items())


class Log:
    """One row an iteration or test. Rows from after the run's start are dropped."""

    def __init__(self, folder: Path, start: int) -> None:
        self.path, self.columns = folder / LOG_FILE, ["iteration", "net"]
        rows = self._read() if self.path.exists() else []
        # The tests of the iteration at which a run starts are run again.
        self._rewrite(
            row
            for row in rows
            if row["iteration"].isdecimal()
            and None not in row.values()
            and int(row["iteration"]) + (row["net"] != "train") <= start
        )

    def add(self, iteration: int, net: str, values: Figures) -> None:
        # A spreadsheet would run a name that starts like a formula.
        cells = {"'" * (k[:1] in "=+-@") + k: f"{v:.8g}" for k, v in values.items()}
        if not cells.keys() <= set(self.columns):
            rows = self._read()
            self.columns += (name for name in cells if name not in self.columns)
            self._rewrite(rows)
        with self.path.open("a", newline="", encoding="utf-8") as file:
            row = {**cells, "iteration": iteration, "net": net}
            csv.DictWriter(file, self.columns).writerow(row)

    def _read(self) -> list[dict[str, str]]:
        reader = csv.DictReader(io.StringIO(self.path.read_text("utf-8", "replace")))
        if list(reader.fieldnames or ())[:2] != self.columns[:2]:
            raise ConversionError(
                f"{printable(self.path)} is not a log that `train` wrote. Move it "
                "away, or choose another folder with -o."
            )
        self.columns = list(reader.fieldnames or ())
        return list(reader)

    def _rewrite(self, rows: Iterable[Mapping[str, str]]) -> None:
        with (
            whole(self.path) as staged,
            staged.open("w", newline="", encoding="utf-8") as file,
        ):
            writer = csv.DictWriter(file, self.columns, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)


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

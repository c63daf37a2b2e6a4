"""What a comparison found, for each blob and as a whole."""

from dataclasses import dataclass, field
from typing import Literal

from caffe2torch.commands.verify.compare.difference import Difference
from caffe2torch.commands.verify.compare.precision import Precision
from caffe2torch.commands.verify.statistics import Statistics
from caffe2torch.formats.arrays import Array
from caffe2torch.net.layer import Blob, Layer

Status = Literal[
    "agrees",
    "differs",  # wrong in itself
    "follows",  # right in itself, after a layer that differs
    "flip",  # rounding tipped a choice
    "after flip",
    "rounding",  # beyond the tolerance, but no more than rounding alone moves it
    "indirect",  # seen only through a later layer
    "random",
    "unchecked",
]
Verdict = Literal["agrees", "incomplete", "dead", "differs"]


@dataclass(eq=False)
class Row:
    layer: Layer
    blob: Blob
    shape: tuple[int, ...]
    status: Status = "unchecked"
    note: str = ""
    total: Difference | None = None  # with the model left to itself
    own: Difference | None = None  # with Caffe's values fed to the layer
    # The layers since the last values that were fed in. This row answers for them all.
    covers: list[Layer] = field(default_factory=list, repr=False)
    returned: Array | None = field(default=None, repr=False)  # if it is an output

    @property
    def error(self) -> float | None:
        """The accumulated error, or None if either side never holds the value."""
        return self.total.error if self.total else None

    @property
    def own_error(self) -> float | None:
        return self.own.error if self.own else None

    def __repr__(self) -> str:
        return f"<{self.layer.key} {self.status}: {self.own} {self.note}>"


@dataclass(frozen=True)
class Report:
    title: str
    compared_with: str
    input: str
    precision: Precision
    rows: list[Row]
    outputs: list[Row]
    suspects: list[Layer]  # those behind the first difference, the likeliest first
    dead: dict[str, str]  # the outputs that would agree with anything, and why
    notes: list[str]
    tf32_errors: dict[str, float]  # by output; only in float32 on CUDA
    statistics: Statistics | None  # only with images, and norms that saved any

    @property
    def first_difference(self) -> Row | None:
        return next(iter(self.having("differs")), None)

    @property
    def verdict(self) -> Verdict:
        if self.first_difference:
            return "differs"
        if self.dead:
            return "dead"
        return "incomplete" if self.having("unchecked") else "agrees"

    @property
    def failed(self) -> bool:
        return self.verdict in ("differs", "dead")

    def having(self, status: Status) -> list[Row]:
        return [row for row in self.rows if row.status == status]

"""What a user can ask of a run."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from caffe2torch.options import ImageOptions, TakenAs


@dataclass(frozen=True, kw_only=True)
class Request(ImageOptions):
    """The command's arguments, which its `--help` explains."""

    folder: Path
    images: Sequence[Path]
    out: Path | None
    outputs: Sequence[str]
    every_input: bool
    scales: Sequence[float]
    overlay: bool
    raw: bool
    masks: Path | None
    first_class: int
    labels: Path | None
    min_score: float | None
    batch_size: int | None
    device: str | None
    taken_as: TakenAs | None = None
    foreground: Collection[int] | None = None
    force: bool = False

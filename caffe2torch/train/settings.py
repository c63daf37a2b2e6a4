"""What a user can ask of a training job, beside the options of its conversion."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from caffe2torch.training.solver_spec import locate


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `caffe2torch train`, whose help describes them."""

    weights: Path | None = None
    folder: Path | None = None
    resume: bool = False
    snapshot: Path | None = None
    paths: Mapping[str, str] = field(default_factory=dict)
    images: Path | None = None
    masks: Path | None = None
    test_images: Path | None = None
    test_masks: Path | None = None
    mean: Sequence[float] | None = None
    scale: float | None = None
    mirror: bool = False
    batch_size: int | None = None
    max_iter: int | None = None
    seed: int | None = None
    device: str | None = None
    workers: int = 2

    def find(self, path: str, folder: Path) -> Path:
        """Where a path from a file in that folder leads, after the `--path` rules."""
        for old in sorted(self.paths, key=len, reverse=True):
            start = old.rstrip("/\\")
            rest = path[len(start) :]
            if path.startswith(start) and rest[:1] in ("", "/", "\\"):
                inner = rest.replace("\\", "/").lstrip("/")
                return Path(os.path.normpath(self.paths[old]), inner)
        return locate(path, folder)

"""What pycaffe keeps for a whole process, and what the command line adds to it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np


@dataclass
class Session:
    dialect: str | None = None
    plugins: Sequence[Path] = ()
    layer_folders: Sequence[Path] = ()  # from which Python layers may be imported
    use_gpu: bool = False
    gpu: int = 0
    log_level: int = 0
    random: np.random.Generator = field(default_factory=np.random.default_rng)

    @property
    def device(self) -> str:
        return f"cuda:{self.gpu}" if self.use_gpu else "cpu"

    def next_seed(self) -> int:
        return int(self.random.integers(1 << 62))


SESSION = Session()

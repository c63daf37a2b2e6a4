"""What a user can ask of an export."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from caffe2torch.formats.files import AnyPath

Examples = Mapping[str, Any] | AnyPath | None


@dataclass(frozen=True)
class Request:
    """The keyword arguments of `export`, which explains them."""

    optimize: bool = False
    static: bool = False
    inputs: Examples = None
    plugins: Sequence[AnyPath] = ()
    force: bool = False

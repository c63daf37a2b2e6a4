"""Torch code that is copied, definition by definition, into the files that use it.

So a definition may use only torch, the standard library and other definitions here,
top-level names are unique across the package, and constructor defaults are literals.
"""

import re
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any


@cache
def files_by_name() -> dict[str, Path]:
    """The file of each top-level name, found without importing torch."""
    pattern = re.compile(r"^(?:(?:class|def) (\w+)|(\w+)(?:: .+)? = )", re.MULTILINE)
    return {
        match[1] or match[2]: path
        for path in sorted(Path(__file__).parent.rglob("[!_]*.py"))
        for match in pattern.finditer(path.read_text("utf-8"))
    }


def __getattr__(name: str) -> Any:
    """`from caffe2torch.runtime import Interp` holds wherever a definition lives."""
    if name not in files_by_name():
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    place = files_by_name()[name].relative_to(Path(__file__).parent).with_suffix("")
    return getattr(import_module(".".join((__name__, *place.parts))), name)


# Plug-ins may also import a definition by way of its family.
for _family in re.findall(
    r"\w+",
    """activations attention_pooling boxes class_losses constants convolution
    cropping detections distance_losses embedding labels linear mean_field metrics
    normalization pooling priors proposals recurrent regions renet resizing shapes
    sigmoid_losses unpooling""",
):
    globals()[_family] = sys.modules[f"{__name__}.{_family}"] = sys.modules[__name__]

"""Convert Caffe models, forks included, to readable and exact PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from caffe2torch.errors import ConversionError

if TYPE_CHECKING:
    from caffe2torch.api import convert, load, load_solver

__all__ = ["ConversionError", "convert", "load", "load_solver"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` need not wait for NumPy and protobuf.
    if name in __all__:
        return getattr(import_module("caffe2torch.api"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

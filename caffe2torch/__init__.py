"""Convert Caffe models, forks included, to readable and exact PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from caffe2torch.errors import ConversionError

if TYPE_CHECKING:
    from caffe2torch.api import convert, load, load_solver
    from caffe2torch.commands.export.exporting import export

__all__ = ["ConversionError", "convert", "export", "load", "load_solver"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` need not wait for NumPy and protobuf.
    if name in __all__:
        place = "commands.export.exporting" if name == "export" else "api"
        return getattr(import_module(f"caffe2torch.{place}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Plots, by Matplotlib, which is an optional dependency."""

import io
from pathlib import Path
from typing import TYPE_CHECKING

from caffe2torch.errors import ConversionError, printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMATS = ("png", "svg", "pdf", "eps", "jpg")


def new_figure(width: float, height: float) -> "Figure":
    """In inches. It opens no window."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ConversionError(
            "Plots need Matplotlib. Run: pip install matplotlib"
        ) from None
    return Figure((width, height), dpi=150, layout="constrained")


def format_of(path: Path) -> str:
    if (suffix := path.suffix[1:].lower()) not in _FORMATS:
        raise ConversionError(
            f"Cannot draw {path}. End its name in .{', .'.join(_FORMATS)}."
        )
    return suffix


def figure_bytes(figure: "Figure", format: str) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=format)
    return buffer.getvalue()


def plain(text: object) -> str:
    """A label that Matplotlib neither hides for its "_" nor reads as a formula."""
    shown = printable(text).replace("$", r"\$")
    return " " * shown.startswith("_") + shown

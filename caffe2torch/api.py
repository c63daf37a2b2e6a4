"""The public functions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from caffe2torch.emit.output import write_conversion
from caffe2torch.options import Options
from caffe2torch.pipeline import prepare
from caffe2torch.reader.files import AnyPath

if TYPE_CHECKING:
    from torch import nn


def convert(
    prototxt: AnyPath,
    weights: AnyPath | None,
    out_dir: AnyPath,
    *,
    force: bool = False,
    **options: Any,
) -> Path:
    """Write a stand-alone PyTorch model into `out_dir`, and return that folder.

    `options` are those of `caffe2torch.options.Options`: phase, outputs, input_shapes,
    dialect, init_missing and so on. `force` also replaces files that were edited.

    Raises:
        ConversionError: With the cause and the remedy. Nothing has been written.
    """
    write_conversion(
        prepare(prototxt, weights, Options(**options)), Path(out_dir), force
    )
    return Path(out_dir)


def load(
    prototxt: AnyPath, weights: AnyPath | None = None, **options: Any
) -> "nn.Module":
    """The model that `convert` would write, with its weights, without writing files."""
    conversion = prepare(prototxt, weights, Options(**options))
    from caffe2torch.loading import instantiate  # torch is slow to import

    return instantiate(conversion)

"""A converted folder as a conversion again."""

from collections.abc import Sequence
from pathlib import Path

from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.folders import folder_prototxt, reopening_options
from caffe2torch.compiler.pipeline import compile_net, open_sources
from caffe2torch.formats.files import AnyPath


def reopen(folder: Path, plugins: Sequence[AnyPath] = ()) -> Conversion:
    """A converted folder as it was converted, with its weights as they are now."""
    options = reopening_options(folder, plugins)
    sources = open_sources(folder_prototxt(folder), folder, options)
    return compile_net(sources, options.wants_criterion)

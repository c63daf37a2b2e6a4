"""A model's weights as a caffemodel, which the net's other prototxts can use."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.folders import reopening_options
from caffe2torch.compiler.pipeline import open_sources
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel_writer import write_layers
from caffe2torch.formats.files import AnyPath
from caffe2torch.formats.writing import whole


def write_caffemodel(
    conversion: Conversion, state: Mapping[str, Array], path: Path
) -> None:
    """Raises ConversionError, before it writes, if a changed weight has no way back."""
    weights = conversion.tree.weights.items()
    # A layer that is as it was keeps its very bytes.
    changed = {w.layer for key, w in weights if (w.array != state[key]).any()}
    write_layers(conversion.saved_layers(state, changed), path, conversion.net.legacy)


def export_caffemodel(
    folder: Path, path: Path, plugins: Sequence[AnyPath] = ()
) -> None:
    """A converted folder's weights, as they are now, in its own fork's layouts."""
    sources = open_sources(folder, None, reopening_options(folder, plugins))
    with whole(path) as staged:
        write_layers(sources.weights.source.layers, staged, sources.net.legacy)

"""A model's weights as a caffemodel, which the net's other prototxts can use."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.folders import reopening_options
from caffe2torch.compiler.pipeline import open_sources
from caffe2torch.dialects.decisions import Dialect
from caffe2torch.dialects.topics import REPEATED_NAMES, STOCK
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel_writer import write_layers
from caffe2torch.formats.files import AnyPath
from caffe2torch.formats.writing import whole
from caffe2torch.net.layer import Layer
from caffe2torch.net.net import Net
from caffe2torch.net.weights import BlobsOf, stated_slot


def write_caffemodel(
    conversion: Conversion, state: Mapping[str, Array], path: Path
) -> None:
    """Raises ConversionError, before it writes, if a changed weight has no way back."""
    _check_names(conversion.net, conversion.supply.of, conversion.dialect)
    weights = conversion.tree.weights.items()
    # A layer that is as it was keeps its very bytes.
    changed = {w.layer for key, w in weights if (w.array != state[key]).any()}
    write_layers(conversion.saved_layers(state, changed), path, conversion.net.legacy)


def export_caffemodel(
    folder: Path, path: Path, plugins: Sequence[AnyPath] = ()
) -> None:
    """A converted folder's weights, as they are now, in its own fork's layouts."""
    sources = open_sources(folder, None, reopening_options(folder, plugins))
    _check_names(sources.net, sources.weights.of, sources.dialect)
    with whole(path) as staged:
        write_layers(sources.weights.source.layers, staged, sources.net.legacy)


def has_way_back(conversion: Conversion) -> bool:
    weights = conversion.tree.weights.values()
    hidden = _hidden(conversion.net, conversion.supply.of, conversion.dialect)
    return not hidden and all(x.inverse or x.is_buffer for x in weights)


def _hidden(net: Net, blobs_of: BlobsOf, dialect: Dialect) -> list[Layer]:
    """The layers with blobs of their own, and the name of an earlier layer."""
    hidden = [
        layer
        for layer in net.layers
        if layer.key != layer.name
        and any(
            isinstance(stated_slot(layer, at), tuple)
            for at, _ in enumerate(blobs_of(layer))
        )
    ]
    return hidden if hidden and dialect.meaning(REPEATED_NAMES) == STOCK else []


def _check_names(net: Net, blobs_of: BlobsOf, dialect: Dialect) -> None:
    for layer in _hidden(net, blobs_of, dialect):
        raise layer.error(
            "repeats a name, so Caffe would load its weights into the first layer of "
            "that name. Rename it, and convert again."
        )

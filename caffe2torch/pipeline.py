"""From Caffe's files to the module tree: every step of a conversion but the output."""

from dataclasses import dataclass

from caffe2torch.dialects import Dialect, decide
from caffe2torch.errors import ConversionError, did_you_mean
from caffe2torch.layers.blobs import BlobSupply
from caffe2torch.layers.build import build_graph
from caffe2torch.options import Options
from caffe2torch.passes import run_passes
from caffe2torch.reader.files import AnyPath, SourceFile, open_file
from caffe2torch.reader.net import Layer, Net, read_net
from caffe2torch.reader.weights import SavedWeights
from caffe2torch.structure.names import model_name
from caffe2torch.structure.tree import Tree, build_tree


@dataclass(frozen=True)
class Conversion:
    options: Options
    net: Net
    weights: SavedWeights
    dialect: Dialect
    initialized: tuple[Layer, ...]  # the layers whose weights came from fillers
    tree: Tree

    @property
    def files(self) -> list[SourceFile]:
        return [file for file in (self.net.file, self.weights.file) if file]


def prepare(prototxt: AnyPath, weights: AnyPath | None, options: Options) -> Conversion:
    text_file = open_file(prototxt)
    weights_file = None if weights is None else open_file(weights)
    net = read_net(text_file, options.phase)
    _check_input_names(net, options)
    saved = SavedWeights(net, weights_file)
    dialect = decide(net, options.dialect)
    supply = BlobSupply(saved, dialect, options.init_missing)
    graph = build_graph(net, supply, dialect, options)
    supply.check_complete()
    graph = run_passes(graph, options)
    stems = (file.path.stem for file in (text_file, weights_file) if file)
    tree = build_tree(graph, model_name(net.name, *stems), options.flat)
    return Conversion(options, net, saved, dialect, tuple(supply.missing), tree)


def _check_input_names(net: Net, options: Options) -> None:
    inputs = [
        top.name for layer in net.layers if not layer.bottoms for top in layer.tops
    ]
    for name in options.input_shapes or ():
        if name not in inputs:
            raise ConversionError(
                f"{net.file} has no input {name!r}.{did_you_mean(name, inputs)}"
            )

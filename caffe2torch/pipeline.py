"""From Caffe's files to the module tree: every step of a conversion but the output."""

from dataclasses import dataclass

from caffe2torch.dialects import Dialect
from caffe2torch.layers.blobs import BlobSupply
from caffe2torch.layers.build import build_graph
from caffe2torch.options import Options
from caffe2torch.passes import run_passes
from caffe2torch.reader.files import AnyPath, SourceFile
from caffe2torch.reader.net import Layer, Net
from caffe2torch.reader.sources import read_sources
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
    net, saved = read_sources(prototxt, weights, options)
    dialect = Dialect(net, saved, options.dialect)
    supply = BlobSupply(saved, dialect, options.init_missing)
    graph = build_graph(net, supply, dialect, options)
    supply.check_complete()
    graph = run_passes(graph, options)
    stems = (file.path.stem for file in (net.file, saved.file) if file)
    tree = build_tree(graph, model_name(net.name, *stems), options.flat)
    return Conversion(options, net, saved, dialect, tuple(supply.missing), tree)

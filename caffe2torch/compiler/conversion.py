"""A net as the compiler leaves it, from which every output is made."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

from caffe2torch.compiler.folders import (
    recorded_preprocessing,
)
from caffe2torch.compiler.ir.graph import Node
from caffe2torch.compiler.lowering.blobs import BlobSupply
from caffe2torch.compiler.lowering.registry import Registry
from caffe2torch.compiler.lowering.suspects import suspects
from caffe2torch.compiler.objective.objective import Objective
from caffe2torch.compiler.objective.split import TOTAL
from caffe2torch.compiler.preprocessing.choosing import (
    preprocessing_for,
    settled,
)
from caffe2torch.compiler.preprocessing.signature import Signature
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.compiler.structure.tree import Tree
from caffe2torch.dialects.decisions import Dialect
from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel import SavedLayer
from caffe2torch.formats.files import SourceFile
from caffe2torch.net.layer import Layer
from caffe2torch.net.net import Net
from caffe2torch.net.weights import SavedWeights, blobs_in
from caffe2torch.options import Options


@dataclass(frozen=True)
class Conversion:
    net: Net
    weights: SavedWeights
    options: Options
    registry: Registry
    dialect: Dialect
    supply: BlobSupply  # each layer's blobs, saved or filled
    tree: Tree
    criterion: Tree | None = None  # from the model's outputs and labels to the losses
    objective: Objective | None = None  # both, before they were parted
    lowered: tuple[Node, ...] = ()  # before any pass

    @property
    def suspects(self) -> list[str]:
        return suspects(self.lowered, self.supply.missing, self.options.phase)

    @property
    def initialized(self) -> list[Layer]:
        """The layers whose weights came from fillers."""
        return list(self.supply.missing)

    @property
    def files(self) -> list[SourceFile]:
        return list(dict.fromkeys(filter(None, (self.net.file, self.weights.file))))

    @cached_property
    def signature(self) -> Signature:
        return Signature.of_graph(self.tree.graph)

    @cached_property
    def preprocessing(self) -> PreprocessingSpec | None:
        """How the model takes images, if it takes any."""
        own = preprocessing_for(self.net, self.signature, self.options)
        if own and self.weights.source.manifest and self.weights.file:
            folder = self.weights.file.path.parent
            if (recorded := recorded_preprocessing(folder)).is_known:
                size = own.size if self.options.input_shapes else recorded.size
                own = settled(
                    replace(recorded, size=size), self.signature, self.options
                )
        # A net in training ends in logits, of which some may be only side outputs.
        main = self.objective and self.objective.map_loss
        for name, value in self.tree.graph.outputs.items():
            if own and main and value is main.inputs[0]:
                return replace(own, outputs=(name,), every_output=False)
        return own

    def saved_layers(
        self, state: Mapping[str, Array], layers: Container[Layer]
    ) -> list[SavedLayer]:
        """As a caffemodel holds them, with these layers' blobs from a state dict."""
        supply, new = self.supply, self.tree.blobs(state, layers)
        blobs = supply.blobs | {
            k: x.reshape(supply.blobs[k].shape) for k, x in new.items()
        }
        return [
            SavedLayer(layer.name, layer.type, own, key=layer.key)
            for layer in self.tree.graph.tops
            if (own := blobs_in(blobs, partial(supply.slot, layer)))
        ]

    def require_criterion(self) -> Tree:
        """The criterion, which in training must have a total."""
        scorer = self.criterion
        if scorer and (self.options.phase == "test" or TOTAL in scorer.graph.outputs):
            return scorer
        raise ConversionError(
            f"{self.net.file} has no loss layer in the {self.options.phase} phase, and "
            "nothing shows that an output holds logits. Add a loss layer to it, or ask "
            "for a cross-entropy with --as map, --as classes or --as scores."
        )

"""From Caffe's files to the module tree: every step of a conversion but the output."""

from dataclasses import dataclass, replace
from functools import cached_property

from caffe2torch.dialects import Dialect
from caffe2torch.errors import ConversionError
from caffe2torch.graph import Graph
from caffe2torch.layers.blobs import BlobSupply
from caffe2torch.layers.build import build_graph
from caffe2torch.options import Options
from caffe2torch.passes import run_passes
from caffe2torch.reader.files import AnyPath, SourceFile, open_file
from caffe2torch.reader.net import Layer, Net
from caffe2torch.reader.sources import read_sources
from caffe2torch.reader.weights import SavedWeights
from caffe2torch.recipes.choosing import outputs_for_preset, recipe_for
from caffe2torch.recipes.ports import Ports
from caffe2torch.recipes.recipe import Recipe
from caffe2torch.structure.names import model_name
from caffe2torch.structure.tree import Tree, build_tree
from caffe2torch.training.added_losses import add_extra_losses, fit_losses
from caffe2torch.training.auxiliary import add_auxiliary_head
from caffe2torch.training.gradients import stop_gradients
from caffe2torch.training.norms import unfreeze_norms
from caffe2torch.training.objective import Objective, ends_of, own_objective
from caffe2torch.training.split import TOTAL, split_objective


@dataclass(frozen=True)
class Conversion:
    options: Options
    net: Net
    weights: SavedWeights
    dialect: Dialect
    initialized: tuple[Layer, ...]  # the layers whose weights came from fillers
    tree: Tree
    criterion: Tree | None = None  # from the model's outputs and labels to the losses
    objective: Objective | None = None  # both, before they were parted

    @property
    def files(self) -> list[SourceFile]:
        return list(dict.fromkeys(filter(None, (self.net.file, self.weights.file))))

    @cached_property
    def ports(self) -> Ports:
        return Ports.of_graph(self.tree.graph)

    @cached_property
    def recipe(self) -> Recipe | None:
        """How the model takes pictures, if it takes any."""
        return recipe_for(self.net, self.ports, self.options)

    def require_criterion(self) -> Tree:
        """The criterion, which in training must have a total."""
        scorer = self.criterion
        if scorer and (self.options.phase == "test" or TOTAL in scorer.graph.outputs):
            return scorer
        raise ConversionError(
            f"{self.net.file} has no loss layer in the {self.options.phase} phase, and "
            "no logits that a loss would fit. Add a loss layer to it."
        )


def prepare(prototxt: AnyPath, weights: AnyPath | None, options: Options) -> Conversion:
    adds = options.phase == "train" and (options.aux_from or options.losses)
    if adds and not options.wants_criterion:
        raise ConversionError(
            "With --output there is no criterion for --aux-from or --loss to add to. "
            "Leave one of them out."
        )
    net, saved = read_sources(prototxt, weights, options)
    if options.preset and options.phase == "test" and not options.outputs:
        options = replace(options, outputs=outputs_for_preset(net, options.preset))
    return _prepare(net, saved, options, options.wants_criterion)


def prepare_training(net: Net, weights: AnyPath | None, options: Options) -> Conversion:
    """A solver's net with its criterion. Without weights, it starts from fillers."""
    if options.outputs or options.optimize:
        raise ConversionError("Training takes neither --output nor --optimize.")
    saved = SavedWeights(net, None if weights is None else open_file(weights))
    options = replace(options, init_missing=options.init_missing or weights is None)
    conversion = _prepare(net, saved, options, scored=True)
    conversion.require_criterion()
    return conversion


def _prepare(
    net: Net, saved: SavedWeights, options: Options, scored: bool
) -> Conversion:
    """With `scored`, the losses are parted from the network, as its criterion."""
    if options.trainable_norm:
        unfreeze_norms(net)
    dialect = Dialect(net, saved, options.dialect)
    supply = BlobSupply(saved, dialect, options.init_missing)
    asked = replace(options, outputs=ends_of(net)) if scored else options
    graph = stop_gradients(build_graph(net, supply, dialect, asked), net)
    supply.check_complete()
    objective = _objective(graph, net, supply, options) if scored else None
    criterion = None
    if objective:
        graph, scoring = split_objective(objective)
        criterion = build_tree(scoring, "Criterion", flat=True)
    graph = run_passes(graph, options)
    stems = (file.path.stem for file in (net.file, saved.file) if file)
    tree = build_tree(graph, model_name(net.name, *stems), options.flat)
    initialized = tuple(supply.missing)
    return Conversion(
        options, net, saved, dialect, initialized, tree, criterion, objective
    )


def _objective(
    graph: Graph, net: Net, supply: BlobSupply, options: Options
) -> Objective | None:
    objective = own_objective(graph)
    if options.phase == "train" or not objective.terms:
        objective = fit_losses(objective)
    if options.phase == "train":
        objective = add_auxiliary_head(objective, net, supply, options)
    objective = add_extra_losses(objective, options.losses)
    return objective if objective.terms else None

"""From Caffe's files to the module tree: every step of a conversion but the output."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.folders import (
    CAFFEMODEL_FILE,
    folder_prototxt,
    folder_state,
    reopening_options,
    stand_ins_for,
    with_recorded_net,
)
from caffe2torch.compiler.ir.graph import Graph, Value
from caffe2torch.compiler.ir.kinds import Meaning
from caffe2torch.compiler.lowering.blobs import BlobSupply
from caffe2torch.compiler.lowering.build import lower
from caffe2torch.compiler.lowering.output_kinds import value_meanings
from caffe2torch.compiler.lowering.plugins import registry_with
from caffe2torch.compiler.lowering.registry import Registry
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.compiler.lowering.surgery import check_set_layers
from caffe2torch.compiler.objective.added_losses import add_extra_losses, fit_losses
from caffe2torch.compiler.objective.auxiliary import add_auxiliary_head
from caffe2torch.compiler.objective.gradients import stop_gradients
from caffe2torch.compiler.objective.objective import Objective, ends_of, own_objective
from caffe2torch.compiler.objective.split import split_objective
from caffe2torch.compiler.passes import run_passes
from caffe2torch.compiler.preprocessing.choosing import (
    outputs_for_preset,
)
from caffe2torch.compiler.preprocessing.tasks import told_meanings
from caffe2torch.compiler.structure.names import model_name
from caffe2torch.compiler.structure.tree import build_tree
from caffe2torch.formats.files import AnyPath, open_file
from caffe2torch.formats.manifest import MANIFEST_FILE
from caffe2torch.net.net import Net
from caffe2torch.net.opening import open_net
from caffe2torch.net.weights import SavedWeights, WeightsFile
from caffe2torch.options import Options


def open_sources(
    prototxt: AnyPath, weights: AnyPath | None, options: Options
) -> Sources:
    registry = registry_with(options.plugins)
    if weights is None and os.path.isdir(prototxt):
        prototxt, weights = folder_prototxt(Path(prototxt)), prototxt
        options = with_recorded_net(options, Path(weights))
    source = _folder_or_file(weights, options)
    net, saved = open_net(prototxt, source, options, registry.traits)
    if options.preset and options.phase == "test" and not options.outputs:
        options = replace(options, outputs=outputs_for_preset(net, options.preset))
    return Sources(net, saved, options, registry)


def prepare(prototxt: AnyPath, weights: AnyPath | None, options: Options) -> Conversion:
    return compile_net(
        open_sources(prototxt, weights, options), options.wants_criterion
    )


def prepare_training(
    net: Net, weights: AnyPath | None, options: Options, registry: Registry
) -> Conversion:
    """A solver's net with its criterion. Without weights, it starts from fillers."""
    source = _folder_or_file(weights, options)
    saved = SavedWeights(
        net, open_file(source) if isinstance(source, str | os.PathLike) else source
    )
    options = replace(options, init_missing=options.init_missing or weights is None)
    conversion = compile_net(Sources(net, saved, options, registry), scored=True)
    conversion.require_criterion()
    return conversion


def _folder_or_file(
    weights: AnyPath | None, options: Options
) -> WeightsFile | AnyPath | None:
    """A folder's weights go back to blobs by way of a conversion with stand-ins."""
    if weights is None or not os.path.isdir(weights):
        return weights
    folder = Path(weights)
    if (folder / CAFFEMODEL_FILE).exists() and not (folder / MANIFEST_FILE).exists():
        return folder / CAFFEMODEL_FILE  # a snapshot of 0.1.0
    stand_ins = stand_ins_for(folder)
    recorded = reopening_options(folder, options.plugins)
    registry = registry_with(recorded.plugins)
    if not any(layer.blobs for layer in stand_ins.layers):
        return stand_ins
    net, saved = open_net(folder_prototxt(folder), stand_ins, recorded, registry.traits)
    draft = compile_net(
        Sources(net, saved, recorded, registry), recorded.wants_criterion
    )
    state = folder_state(folder, draft.tree)
    return stand_ins._replace(layers=draft.saved_layers(state, draft.tree.graph.tops))


def compile_net(
    sources: Sources, scored: bool = False, for_torch: bool = True
) -> Conversion:
    """With `scored`, the losses are parted from the network, as its criterion.

    Without `for_torch`, the rewrites that suit only torch are left out.
    """
    net, saved, options = sources.net, sources.weights, sources.options
    lowering = lower(sources.returning(ends_of(net)) if scored else sources)
    check_set_layers(options, lowering.nodes)
    graph, supply = stop_gradients(lowering.graph(), net), lowering.supply
    supply.check_complete()
    lowered = graph.nodes
    meanings = value_meanings(graph, net)
    meanings |= told_meanings(graph.knowing(meanings), options, saved.source.manifest)
    objective = _objective(graph, sources, supply, meanings) if scored else None
    criterion, library = None, sources.registry.library
    if objective:
        graph, scoring = split_objective(objective)
        criterion = build_tree(scoring, "Criterion", True, library)
    graph = run_passes(graph.knowing(meanings), options, for_torch)
    stems = [file.path.stem for file in (net.file, saved.file) if file]
    known, manifest = supply.dialect.known, saved.source.manifest
    names = [known.name if known else "", net.name, *stems]
    name = model_name(*([manifest["class"]] if manifest else names))
    tree = build_tree(graph, name, options.flat, library)
    return Conversion(
        net,
        saved,
        options,
        sources.registry,
        supply.dialect,
        supply,
        tree,
        criterion,
        objective,
        lowered,
    )


def _objective(
    graph: Graph,
    sources: Sources,
    supply: BlobSupply,
    meanings: Mapping[Value, Meaning],
) -> Objective | None:
    objective, options = own_objective(graph), sources.options
    if options.phase == "train" or not objective.terms:
        objective = fit_losses(objective, meanings)
    objective = add_auxiliary_head(objective, sources, supply)
    objective = add_extra_losses(objective, options.losses)
    return objective if objective.terms else None

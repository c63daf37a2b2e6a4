"""Gathers all that `inspect` says, from a trial that goes on past each fault."""

from collections.abc import Iterator
from dataclasses import dataclass

from caffe2torch.commands.inspect.rows import LayerRow, StageRow, layer_rows, stage_rows
from caffe2torch.compiler.lowering.diagnosis import diagnose, find_mismatch
from caffe2torch.compiler.lowering.dispatch import field_error
from caffe2torch.compiler.lowering.driver import Lowering
from caffe2torch.compiler.lowering.missing import missing_weights
from caffe2torch.compiler.lowering.shape_inference import infer_input_shapes
from caffe2torch.compiler.lowering.suspects import suspects
from caffe2torch.compiler.lowering.unknown import first_of_unknown_types, type_error
from caffe2torch.compiler.pipeline import compile_net, open_sources
from caffe2torch.compiler.preprocessing.offering import introduction
from caffe2torch.dialects.decisions import DialectQuestion
from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Shape
from caffe2torch.formats.files import AnyPath
from caffe2torch.net.declared_shapes import declared_inputs
from caffe2torch.net.layer import Layer, LayerError
from caffe2torch.options import Options

_UNDECIDED = "undecided: the files do not tell"


@dataclass(frozen=True)
class Obstacle:
    layer: str | None
    message: str


@dataclass(frozen=True)
class Weights:
    file: str | None
    missing: list[str]  # the needed layers for which it holds none
    unused: list[str]  # its layers that the net lacks


@dataclass(frozen=True)
class Inspection:
    """Its fields are the keys of `inspect --json`."""

    name: str
    phase: str
    converts: bool  # given weights, if there are none
    obstacles: list[Obstacle]
    inputs: dict[str, Shape | None]
    assumed: list[str]  # the inputs whose shape neither the files nor the user gave
    outputs: dict[str, Shape | None]
    parameters: int
    multiply_adds: int
    dialect: dict[str, object]
    evidence: list[str]
    weights: Weights
    warnings: list[str]
    stages: list[StageRow]
    layers: list[LayerRow]


def inspect_net(
    prototxt: AnyPath, weights: AnyPath | None, options: Options
) -> Inspection:
    """Raises ConversionError only if the prototxt or a plug-in cannot be read."""
    obstacles = []
    try:
        sources = open_sources(prototxt, weights, options)
    except ConversionError as error:
        sources = open_sources(prototxt, None, options)
        obstacles.append(Obstacle(None, str(error)))
    net, saved, outputs, needed = (
        sources.net,
        sources.weights,
        sources.outputs,
        sources.needed,
    )
    try:
        inferred = infer_input_shapes(sources.asking(init_missing=False))
    except ConversionError as error:
        inferred, layer = {}, error.layer if isinstance(error, LayerError) else None
        obstacles.append(Obstacle(layer.key if layer else None, str(error)))
    trial = diagnose(sources, inferred)
    obstacles += _obstacles(trial, find_mismatch(sources, inferred))
    filled = trial.supply.missing.keys() - trial.supply.fixed.keys()
    missing = [layer for layer in needed if layer in filled and saved.file]
    if missing and not options.init_missing:
        refusal = missing_weights(missing, saved, trial.supply.of)
        obstacles.append(Obstacle(None, str(refusal)))
    if not obstacles and (weights or options.init_missing):
        try:
            compile_net(
                sources, options.wants_criterion
            )  # for what only later steps can refuse
        except ConversionError as error:
            obstacles.append(Obstacle(None, str(error)))
    dialect, evidence = trial.sources.dialect.record(), trial.sources.dialect.describe()
    if any("--dialect" in obstacle.message for obstacle in obstacles):
        dialect.update(name=None, reason=_UNDECIDED)
        evidence[0] = _UNDECIDED
    if known := trial.sources.dialect.known:
        evidence.append(introduction(known, [blob.name for blob in net.flow.makers]))
    nodes = (node for layer in needed for node in trial.nodes.get(layer, ()))
    rows = list(layer_rows(trial))
    shapes = {name: shape for row in rows for name, shape in row.tops.items()}
    used = {*outputs, *(bottom for layer in needed for bottom in layer.bottoms)}
    inputs = [top for x in needed if x.is_input for top in x.tops if top in used]
    stated = {**declared_inputs(net), **(options.input_shapes or {})}
    return Inspection(
        name=net.name or net.file.path.stem,
        phase=net.phase,
        converts=not obstacles,
        obstacles=obstacles,
        inputs={top.name: shapes[top.name] for top in inputs},
        assumed=[t.name for t in inputs if t.name not in stated and shapes[t.name]],
        outputs={blob.name: shapes[blob.name] for blob in outputs},
        parameters=sum(row.parameters for row in rows),
        multiply_adds=sum(row.multiply_adds for row in rows),
        dialect=dialect,
        evidence=evidence,
        weights=Weights(
            str(saved.file.path) if saved.file else None,
            [layer.key for layer in missing],
            saved.unused,
        ),
        warnings=suspects(nodes, trial.supply.missing, net.phase),
        stages=stage_rows(rows),
        layers=rows,
    )


def _obstacles(
    trial: Lowering, mismatch: tuple[Layer, str] | None
) -> Iterator[Obstacle]:
    """In the file's order. An unknown type or a question is listed once a type."""
    sources, needed = trial.sources, trial.sources.needed
    unknown = set(first_of_unknown_types(sources))
    if mismatch and mismatch[0] not in needed and not sources.options.dialect:
        yield Obstacle(mismatch[0].key, mismatch[1])
    asked: set[str] = set()
    for layer in needed:
        if layer in unknown:
            yield Obstacle(layer.key, str(type_error(layer, sources.registry)))
        if mismatch and mismatch[0] is layer:
            yield Obstacle(layer.key, mismatch[1])
        elif layer in trial.failures:
            yield Obstacle(layer.key, str(trial.failures[layer]))
        for error in (*trial.objections[layer], *_unknown_fields(trial, layer)):
            if isinstance(error, DialectQuestion):
                if layer.kind in asked:
                    continue
                asked.add(layer.kind)
            yield Obstacle(layer.key, str(error))


def _unknown_fields(trial: Lowering, layer: Layer) -> Iterator[ConversionError]:
    """The fields of a built-in type that no fork has, where its converter never ran."""
    registry = trial.sources.registry
    is_built_in = (
        layer.kind in registry.converters and layer.kind not in registry.plugged
    )
    if layer in trial.nodes or not is_built_in:
        return
    for block, name in layer.fields.unknown_fields():
        if block is not layer.fields:  # a converter may read a whole block of a fork's
            yield field_error(layer, block, name)

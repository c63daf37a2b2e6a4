"""Gathers all that `inspect` says, from a survey that goes on past each fault."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from caffe2torch.dialects import DialectQuestion
from caffe2torch.errors import ConversionError
from caffe2torch.graph import Shape
from caffe2torch.inspection.rows import LayerRow, StageRow, layer_rows, stage_rows
from caffe2torch.layers.dispatch import field_error, is_known
from caffe2torch.layers.missing import missing_weights
from caffe2torch.layers.plugins import Plugins, plugged_in
from caffe2torch.layers.survey import Survey, declared_inputs, find_misfit, sure_values
from caffe2torch.layers.unknown import first_of_unknown_types, type_error
from caffe2torch.options import Options
from caffe2torch.pipeline import prepare
from caffe2torch.reader.files import AnyPath
from caffe2torch.reader.net import Layer, Net
from caffe2torch.reader.sources import read_sources
from caffe2torch.reader.weights import SavedWeights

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
class Report:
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
    stages: list[StageRow]
    layers: list[LayerRow]


def inspect_net(prototxt: AnyPath, weights: AnyPath | None, options: Options) -> Report:
    """Raises ConversionError only if the prototxt or a plug-in cannot be read."""
    obstacles = []
    try:
        net, saved = read_sources(prototxt, weights, options)
    except ConversionError as error:
        net, saved = read_sources(prototxt, None, options)
        obstacles.append(Obstacle(None, str(error)))
    outputs = net.outputs(options.outputs)
    needed = net.needed_for(outputs)
    with plugged_in(options.plugins) as plugins:
        survey = _survey(net, saved, options, plugins, needed)
        obstacles += _obstacles(survey, saved, needed)
    filled = survey.supply.missing.keys() - survey.supply.saved.bilinear.keys()
    missing = [layer for layer in needed if layer in filled and saved.file]
    if missing and not options.init_missing:
        refusal = missing_weights(missing, survey.supply.saved)
        obstacles.append(Obstacle(None, str(refusal)))
    if not obstacles and (weights or options.init_missing):
        try:
            prepare(prototxt, weights, options)  # for what only later steps can refuse
        except ConversionError as error:
            obstacles.append(Obstacle(None, str(error)))
    dialect, evidence = survey.dialect.record(), survey.dialect.describe()
    if any("--dialect" in obstacle.message for obstacle in obstacles):
        dialect.update(name=None, reason=_UNDECIDED)
        evidence[0] = _UNDECIDED
    rows = list(layer_rows(survey, saved, set(needed)))
    shapes = {name: shape for row in rows for name, shape in row.tops.items()}
    used = {*outputs, *(bottom for layer in needed for bottom in layer.bottoms)}
    inputs = [top for x in needed if x.is_input for top in x.tops if top in used]
    stated = {**declared_inputs(net), **(options.input_shapes or {})}
    return Report(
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
        stages=stage_rows(rows),
        layers=rows,
    )


def _survey(
    net: Net,
    saved: SavedWeights,
    options: Options,
    plugins: Plugins,
    needed: Sequence[Layer],
) -> Survey:
    """First the inputs, whose shapes may have to be worked out; then all the rest."""
    start = Survey(net, saved, options, plugins, {})
    sources = [layer for layer in needed if layer.is_input]
    for layer in sources:
        start.visit(layer)
    values = sure_values(net, options, needed, start.inputs())
    survey = Survey(net, saved, options, plugins, values)
    for layer in sources:
        survey.objections[layer] = start.objections[layer]
        if layer in start.failures:
            survey.failures[layer] = start.failures[layer]
    return survey


def _obstacles(
    survey: Survey, saved: SavedWeights, needed: Sequence[Layer]
) -> Iterator[Obstacle]:
    """In the file's order. An unknown type or a question is listed once a type."""
    unknown = set(first_of_unknown_types(needed, survey.plugins))
    misfit = find_misfit(survey, saved, needed)
    if misfit and misfit[0] not in needed and not survey.options.dialect:
        yield Obstacle(misfit[0].key, misfit[1])
    asked: set[str] = set()
    for layer in needed:
        if layer in unknown:
            yield Obstacle(layer.key, str(type_error(layer, survey.plugins)))
        if misfit and misfit[0] is layer:
            yield Obstacle(layer.key, misfit[1])
        elif layer in survey.failures:
            yield Obstacle(layer.key, str(survey.failures[layer]))
        for error in (*survey.objections[layer], *_unread_strangers(survey, layer)):
            if isinstance(error, DialectQuestion):
                if layer.kind in asked:
                    continue
                asked.add(layer.kind)
            yield Obstacle(layer.key, str(error))


def _unread_strangers(survey: Survey, layer: Layer) -> Iterator[ConversionError]:
    """The fields of a built-in type that no fork has, where its function never ran."""
    is_built_in = layer.kind not in survey.plugins.converters and not layer.is_input
    if layer in survey.nodes or not (is_built_in and is_known(layer, survey.plugins)):
        return
    for block, name in layer.fields.strangers():
        if block is not layer.fields:  # a function may read a whole block of a fork's
            yield field_error(layer, block, name)

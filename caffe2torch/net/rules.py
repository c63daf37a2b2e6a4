"""Which layers a net has in one phase, stage and level."""

from typing import NamedTuple

from caffe2torch.errors import ConversionError, did_you_mean
from caffe2torch.formats.files import SourceFile
from caffe2torch.formats.message import Message
from caffe2torch.net.traits import TraitsTable, traits_of


class State(NamedTuple):
    phase: str
    stages: frozenset[str]
    level: int


def active_layers(
    inputs: list[Message],
    every: list[Message],
    state: State,
    file: SourceFile,
    table: TraitsTable,
) -> list[Message]:
    """The inputs, then the layers whose rules hold.

    Many training prototxts have data layers for one phase only. Those stand for mere
    inputs here, so the other phase borrows them.
    """
    active = [*inputs, *(layer for layer in every if _is_active(layer, state, file))]
    made = {
        name for layer in active for name in set(layer.top).difference(layer.bottom)
    }
    lacking = {name for layer in active for name in layer.bottom} - made
    other = state._replace(phase="test" if state.phase == "train" else "train")
    borrowed = []
    for layer in every if lacking else ():
        fits = made.isdisjoint(layer.top) and not lacking.isdisjoint(layer.top)
        if fits and traits_of(layer, table).data and _is_active(layer, other, file):
            made.update(layer.top)
            borrowed.append(layer)
    return [*borrowed, *active]


def _is_active(layer: Message, state: State, file: SourceFile) -> bool:
    def matches(rule: Message) -> bool:
        for _, name in rule.unknown_fields():
            raise ConversionError(
                f"{file.at(rule.line)}: a rule has no field {name!r}."
                + did_you_mean(name, rule.descriptor.fields_by_name)
            )
        phase, stages, level = state
        return bool(
            rule.get("phase", phase).lower() == phase
            and rule.get("min_level", level) <= level <= rule.get("max_level", level)
            and stages.issuperset(rule.stage)
            and stages.isdisjoint(rule.not_stage)
        )

    if not layer.has("include"):
        return not any(map(matches, layer.all("exclude")))
    if layer.has("exclude"):
        raise ConversionError(
            f"{file.at(layer.line)}: layer {layer.name!r} has both `include` and "
            "`exclude` rules, which Caffe refuses too. Keep one kind."
        )
    return any(map(matches, layer.include))

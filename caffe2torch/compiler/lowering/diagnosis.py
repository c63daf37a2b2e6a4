"""Trials of the whole net that go on past each fault, and what they show."""

from collections.abc import Sequence

from caffe2torch.compiler.lowering.driver import Lowering, Shapes
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.dialects.topics import dialects_of
from caffe2torch.net.declared_shapes import declared_inputs
from caffe2torch.net.layer import Layer


def diagnose(sources: Sources, shapes: Shapes) -> Lowering:
    """What becomes of every layer. Of the shapes, untried guesses are not used."""
    read = {blob.name for layer in sources.needed for blob in layer.bottoms}
    given = {k: tuple(x) for k, x in (sources.options.input_shapes or {}).items()}
    tried = {name: shape for name, shape in shapes.items() if name in read}
    known = {**declared_inputs(sources.net), **given, **tried}
    return Lowering(sources.asking(), known, tolerant=True).run(sources.net.layers)


def find_mismatch(sources: Sources, shapes: Shapes) -> tuple[Layer, str] | None:
    """A layer whose shapes fit only in dialects that change the needed layers."""
    net, needed, named = sources.net, sources.needed, sources.options.dialect
    kinds = {layer.kind for layer in needed}
    topics = [
        x for x in sources.registry.topics.values() if x.shaping and x.name in kinds
    ]
    if not topics or not (usual := diagnose(sources, shapes)).failures:
        return None
    rivals = [name for name in dialects_of(topics) if name != (named or "bvlc")]
    # Tried at the declared size: a mismatch at another says little about the fork.
    inputs = {**usual.shapes, **declared_inputs(net)}

    def trial(dialect: str | None) -> Lowering:
        asked = sources.asking(dialect=dialect)
        return Lowering(asked, inputs, tolerant=True).run(net.layers)

    declared = trial(named)
    fitting: dict[str, Lowering] = {}
    for name in rivals if declared.failures else ():
        rival = trial(name)
        if _mends(rival, declared) and _code(rival, needed) != _code(declared, needed):
            fitting[f"--dialect {name}"] = rival
    for layer in declared.failures:
        if layer in usual.failures and any(_fits(x, layer) for x in fitting.values()):
            hint = f"The shapes fit in another dialect: pass {' or '.join(fitting)}."
            return layer, f"{usual.failures[layer]}\n{hint}"
    return None


def _fits(trial: Lowering, layer: Layer) -> bool:
    return layer in trial.nodes and layer not in trial.failures


def _mends(trial: Lowering, other: Lowering) -> bool:
    """Whether a trial fits where the other fails, and brings no mismatch of its own."""
    readers = trial.sources.net.flow.readers
    return all(
        layer not in other.nodes and not any(readers[top] for top in layer.tops)
        for layer in trial.failures.keys() - other.failures.keys()
    ) and any(_fits(trial, layer) for layer in other.failures)


def _code(trial: Lowering, layers: Sequence[Layer]) -> list[object]:
    """What these layers compute, in a form that compares across trials."""
    return [
        (node.module, node.expression, [value.shape for value in node.outputs])
        for layer in layers
        for node in trial.nodes.get(layer, ())
    ]

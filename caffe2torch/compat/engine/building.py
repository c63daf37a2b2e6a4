"""From a net's layers to the steps that run them."""

from collections.abc import Callable, Iterator

from caffe2torch.compat.engine.converted import Converted
from caffe2torch.compat.engine.data_layers import DATA_STEPS, FileData
from caffe2torch.compat.engine.python_layers import PythonStep, permitted_module
from caffe2torch.compat.engine.steps import Step
from caffe2torch.compat.engine.supply import LiveSupply
from caffe2torch.compat.session import SESSION
from caffe2torch.compiler.lowering.driver import Lowering
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.net.layer import Layer

# Gives the step of a layer that the caller computes in its own way.
Override = Callable[[Layer], Step | None]


def live_lowering(sources: Sources) -> Lowering:
    lowering = Lowering(sources, {})
    lowering.supply = LiveSupply(sources)
    return lowering


def steps_of(lowering: Lowering, override: Override) -> Iterator[Step]:
    net, seed = lowering.sources.net, SESSION.next_seed()
    declared = list(net.fields.input)
    if declared:  # Caffe makes one layer of these
        first = Step("input", "Input")
        first.top_names = declared
        yield first
    for layer in net.layers:
        if not (layer.is_input and layer.tops[0].name in declared):
            step = override(layer) or _step(layer, lowering, seed)
            step.bottom_names = [blob.name for blob in layer.bottoms]
            step.top_names = [blob.name for blob in layer.tops]
            yield step


def _step(layer: Layer, lowering: Lowering, seed: int) -> Step:
    sources = lowering.sources
    if layer.kind != layer.type:  # a Python layer, whose kind is its class
        module = permitted_module(layer.fields.python_param.module)
        if module or layer.kind not in sources.registry.converters:
            return PythonStep(layer, module)
    if layer.is_data or layer.type in DATA_STEPS:
        return DATA_STEPS.get(layer.type, FileData)(layer, sources.dialect, seed)
    if layer.is_input or layer.traits.sink == "discards":
        return Step(layer.name, layer.type, layer)
    if layer.traits.sink and layer.traits.known:
        raise layer.error(
            "is not offered. Remove it, and save its bottoms in the script."
        )
    return Converted(layer, lowering)

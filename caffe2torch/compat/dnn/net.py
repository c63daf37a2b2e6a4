"""`cv2.dnn.Net`, for a Caffe net."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np
import torch

from caffe2torch.compat.dnn.custom_layers import REGISTERED, CustomStep
from caffe2torch.compat.engine.running import Engine
from caffe2torch.compat.engine.steps import Step
from caffe2torch.compat.session import SESSION
from caffe2torch.compiler.lowering.plugins import registry_with
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.errors import ConversionError, did_you_mean, listing
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.files import SourceFile
from caffe2torch.net.aliasing import SHARED_MEMORY
from caffe2torch.net.layer import Layer
from caffe2torch.net.net import read_net
from caffe2torch.net.weights import SavedWeights, WeightsFile
from caffe2torch.options import Options

_CUDA_TARGETS = (6, 7)
_NAMED_BY_TOP = ("Convolution",)


@dataclass(eq=False)
class NetLayer:
    """What `getLayer` gives. Assign a list of arrays to `blobs` to set its weights."""

    net: "Net"
    name: str
    type: str
    source: Layer | None = None
    first_top: int = 0

    @property
    def blobs(self) -> tuple[Array, ...]:
        return (
            tuple(map(np.array, self.net._blobs_of(self.source))) if self.source else ()
        )

    @blobs.setter
    def blobs(self, arrays: Sequence[Array]) -> None:
        assert self.source, "the input layer has no blobs"
        self.net._given[self.source.name] = [np.array(x, np.float32) for x in arrays]
        self.net._engine = None


class Net:
    """It is built at the first `forward`, when the inputs' shapes are known."""

    def __init__(self, prototxt: SourceFile, caffemodel: SourceFile | None) -> None:
        options = Options(dialect=SESSION.dialect or "opencv", plugins=SESSION.plugins)
        registry = registry_with(options.plugins)
        net = read_net(prototxt, options, registry.traits)
        self._sources = Sources(net, SavedWeights(net, caffemodel), options, registry)
        self._layers = [NetLayer(self, "_input", ""), *_layers_of(self, net.layers)]
        self._input_names = [
            top.name for x in net.layers if x.is_input for top in x.tops
        ]
        self._inputs: dict[str, Array] = {}
        self._given: dict[str, list[Array]] = {}
        self._engine: Engine | None = None
        self._on_gpu = False
        self._nanoseconds = 0

    def setInput(
        self, blob: Any, name: str = "", scalefactor: float = 1.0, mean: Any = None
    ) -> None:
        """The net gets (blob - mean) * scalefactor, with one mean for each channel."""
        name = name or self._input_names[0]
        if name not in self._input_names:
            raise ConversionError(
                f"The net has no input {name!r}. It has {listing(self._input_names)}."
            )
        x = np.array(blob.get() if hasattr(blob, "get") else blob, np.float32)
        if mean is not None:
            means = np.append(mean, np.zeros(x.shape[1]))[: x.shape[1]]
            x -= means.reshape(-1, *[1] * (x.ndim - 2))
        if scalefactor != 1:
            x *= scalefactor
        self._inputs[name] = x

    def forward(self, outputName: Any = "", outBlobNames: Any = None) -> Any:
        """The first top of a layer, by default the last, or of each in a list."""
        names = outputName if outBlobNames is None else outBlobNames
        if isinstance(names, str) or names is None:
            return self.forwardAndRetrieve([names or self._layers[-1].name])[0][0]
        return tuple(tops[0] for tops in self.forwardAndRetrieve(names))

    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> list[list[Array]]:
        """All the tops of each named layer."""
        layers, started = list(map(self.getLayer, outBlobNames)), time.perf_counter_ns()
        found: dict[NetLayer, list[Array]] = {}
        with self._device():
            engine, first = self._fed(), 0
            for layer in sorted(set(layers), key=self._layers.index):
                last = engine.position(layer.source)
                engine.forward(first, last)
                step, first = engine.steps[last], last + 1
                tops = (
                    step.tops[layer.first_top :] or step.bottoms
                )  # a Silence hands its bottom on
                found[layer] = [_as_mat(top.values.peek()) for top in tops]
        self._nanoseconds = time.perf_counter_ns() - started
        return [found[layer] for layer in layers]

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._layers[1:])

    def getLayerId(self, layer: str) -> int:
        """-1 if there is none. A convolution answers to its own name too."""
        names = [one.name for one in self._layers]
        names += (one.source.name if one.source else "" for one in self._layers)
        return names.index(layer) % len(self._layers) if layer in names else -1

    def getLayer(self, layerId: int | str) -> NetLayer:
        at = self.getLayerId(layerId) if isinstance(layerId, str) else int(layerId)
        if not 0 <= at < len(self._layers):
            hint = did_you_mean(str(layerId), self.getLayerNames())
            raise ConversionError(f"The net has no layer {layerId!r}.{hint}")
        return self._layers[at]

    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted({x.type or "__NetInputLayer__" for x in self._layers}))

    def getLayersCount(self, layerType: str) -> int:
        return sum(layer.type == layerType for layer in self._layers)

    def getUnconnectedOutLayers(self) -> Array:
        readers = self._sources.net.flow.readers
        ends = [
            at
            for at, layer in enumerate(self._layers)
            if layer.source and not any(_are_read(layer.source, readers))
        ]
        return np.array(ends, np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self._layers[at].name for at in self.getUnconnectedOutLayers())

    def getParam(self, layer: int | str, numParam: int = 0) -> Array:
        return self.getLayer(layer).blobs[numParam]

    def setParam(self, layer: int | str, numParam: int, blob: Array) -> None:
        blobs = list(self.getLayer(layer).blobs)
        blobs[numParam] = blob
        self.getLayer(layer).blobs = blobs

    def getPerfProfile(self) -> tuple[int, Array]:
        """In OpenCV's ticks. The layers run as one, so the last has all the time."""
        ticks = self._nanoseconds * import_module("cv2").getTickFrequency() / 1e9
        timings = np.zeros(len(self._layers) - 1)
        timings[-1:] = ticks
        return int(ticks), timings

    def setPreferableTarget(self, targetId: int) -> None:
        self._on_gpu = targetId in _CUDA_TARGETS and torch.cuda.is_available()

    def setPreferableBackend(self, backendId: int) -> None:
        """PyTorch is the only backend."""

    def enableFusion(self, fusion: bool) -> None:
        """Layers are always fused, and each can be read all the same."""

    enableWinograd = enableFusion

    def empty(self) -> bool:
        return False

    def _blobs_of(self, layer: Layer) -> list[Array]:
        return self._given.get(layer.name) or self._sources.weights.of(layer)

    def _fed(self) -> Engine:
        if lacking := [name for name in self._input_names if name not in self._inputs]:
            raise ConversionError(f"Call setInput for {listing(lacking)} first.")
        if self._engine is None:
            # Assigned blobs take the place of all that the file has for their layer.
            sources, given = self._sources, dict(self._given)
            file, layers, _ = sources.weights.source
            kept = WeightsFile(file, [x for x in layers if x.name not in given])
            sources = replace(sources, weights=SavedWeights(sources.net, kept))
            sources = sources.asking(set_blobs=given)
            shapes = {name: x.shape for name, x in self._inputs.items()}
            engine = Engine(sources, shapes, self._override)
            if lacking := [step.name for step in engine.unloaded()]:
                raise ConversionError(
                    f"There are no weights for {listing(lacking)}. Give the matching "
                    "caffemodel, or assign them to `getLayer(name).blobs`."
                )
            self._engine = engine
        for name, x in self._inputs.items():
            self._engine.blobs[name].values.set(torch.from_numpy(x).to(SESSION.device))
        return self._engine

    def _override(self, layer: Layer) -> Step | None:
        if REGISTERED.get(layer.type):
            return CustomStep(layer, self._blobs_of(layer))
        return Step(layer.name, layer.type, layer) if layer.is_input else None

    @contextmanager
    def _device(self) -> Iterator[None]:
        usual, SESSION.use_gpu = SESSION.use_gpu, self._on_gpu
        try:
            yield
        finally:
            SESSION.use_gpu = usual


def _layers_of(net: Net, layers: Sequence[Layer]) -> Iterator[NetLayer]:
    """OpenCV names a convolution after its top, and numbers a name's repetitions."""
    uses: Counter[str] = Counter()
    for layer in (x for x in layers if not x.is_input and x.type != SHARED_MEMORY):
        name = f"{layer.name}_{uses[layer.name]}" if uses[layer.name] else layer.name
        uses[layer.name] += 1
        names = [x.name for x in layer.tops] if layer.type in _NAMED_BY_TOP else [name]
        for at, name in enumerate(names):
            yield NetLayer(net, name, layer.type, layer, at)


def _are_read(layer: Layer, readers: Any) -> Iterator[bool]:
    return (x.type != SHARED_MEMORY for top in layer.tops for x in readers[top])


def _as_mat(array: Array) -> Array:
    """A copy, with the two axes that OpenCV's arrays have at least."""
    return array.reshape(-1, 1).copy() if array.ndim < 2 else array.copy()

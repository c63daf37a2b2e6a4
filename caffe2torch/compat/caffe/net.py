"""`caffe.Net`."""

import os
import warnings
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from caffe2torch.compat.caffe.batches import Arrays, batches, copied, joined
from caffe2torch.compat.caffe.opening import existing, input_shapes, session_options
from caffe2torch.compat.engine.blobs import Blob, BlobVec
from caffe2torch.compat.engine.data_layers import MemoryData
from caffe2torch.compat.engine.running import Engine
from caffe2torch.compat.engine.saving import save_caffemodel, save_hdf5
from caffe2torch.compat.engine.steps import Layer, Step
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.compiler.pipeline import open_sources
from caffe2torch.errors import ConversionError, did_you_mean, listing
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.files import AnyPath, open_file
from caffe2torch.net.weights import SavedWeights

Callback = Callable[[int], object]


class Net:
    """`Net(prototxt, phase, level, stages, weights)`, `Net(prototxt, weights, phase)`.

    The oldest form, without a phase, gives the test phase.
    """

    def __init__(self, network_file: AnyPath, *args: Any, **kwargs: Any) -> None:
        if args and isinstance(args[0], str | bytes | os.PathLike):
            kwargs["weights"], args = args[0], args[1:]
        self._open(network_file, *args, **kwargs)

    def _open(
        self,
        network_file: AnyPath,
        phase: int = 1,
        level: int = 0,
        stages: Iterable[str] | None = None,
        weights: AnyPath | None = None,
    ) -> None:
        if phase not in (0, 1):
            raise TypeError(f"The phase is caffe.TRAIN or caffe.TEST, not {phase!r}.")
        options = session_options(
            "test" if phase else "train", level=level, stages=tuple(stages or ())
        )
        saved = None if weights is None else existing(weights)
        self._start(open_sources(existing(network_file), saved, options))

    @classmethod
    def _of(cls, sources: Sources) -> "Net":
        net = cls.__new__(cls)
        net._start(sources)
        return net

    def _start(self, sources: Sources) -> None:
        self._engine = engine = Engine(sources, input_shapes(sources))
        self._callbacks: dict[str, list[Callback]] = {}
        self._weights_file = sources.weights.file and str(sources.weights.file)
        self._unloaded = {step: _checksums(step) for step in engine.unloaded()}
        self._layer_names = [step.name for step in engine.steps]
        self._blob_names = list(engine.blobs)
        self._blobs = list(engine.blobs.values())
        self._inputs = list(map(self._blob_names.index, engine.inputs))
        self._outputs = list(map(self._blob_names.index, engine.outputs))

    @cached_property
    def blobs(self) -> OrderedDict[str, Blob]:
        return OrderedDict(self._engine.blobs)

    @cached_property
    def params(self) -> OrderedDict[str, BlobVec]:
        return OrderedDict((x.name, x.weights) for x in self._engine.steps if x.weights)

    @cached_property
    def layers(self) -> list[Layer]:
        return [step.layer for step in self._engine.steps]

    @cached_property
    def layer_dict(self) -> OrderedDict[str, Layer]:
        return OrderedDict((step.name, step.layer) for step in self._engine.steps)

    @cached_property
    def top_names(self) -> OrderedDict[str, list[str]]:
        return OrderedDict((x.name, x.top_names[:]) for x in self._engine.steps)

    @cached_property
    def bottom_names(self) -> OrderedDict[str, list[str]]:
        return OrderedDict((x.name, x.bottom_names[:]) for x in self._engine.steps)

    @cached_property
    def blob_loss_weights(self) -> OrderedDict[str, float]:
        return OrderedDict((k, x.loss_weight) for k, x in self._engine.blobs.items())

    @cached_property
    def inputs(self) -> list[str]:
        return list(self._engine.inputs)

    @cached_property
    def outputs(self) -> list[str]:
        return list(self._engine.outputs)

    def reshape(self) -> None:
        self._engine.reshape()

    def forward(
        self,
        blobs: Sequence[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **inputs: Array,
    ) -> Arrays:
        """Run from layer `start` to `end`. Returns the last tops, and `blobs`."""
        first, last = self._index(start, 0), self._index(end, len(self.layers) - 1)
        self._assign(inputs, self.inputs, "data")
        names = [*(self.top_names[end] if end else self.outputs), *(blobs or ())]
        for name in names:
            self.blobs[name].values.was_read = True
        self._run("forward", first, last)
        return {name: self.blobs[name].data for name in names}

    def backward(
        self,
        diffs: Sequence[str] | None = None,
        start: str | None = None,
        end: str | None = None,
        **outputs: Array,
    ) -> Arrays:
        """Run back from `start` to `end`. Returns the first gradients, and `diffs`."""
        last, first = self._index(start, len(self.layers) - 1), self._index(end, 0)
        self._assign(outputs, self.outputs, "diff")
        self._backward(last, first)
        names = [*(self.bottom_names[end] if end else self.inputs), *(diffs or ())]
        return {name: self.blobs[name].diff for name in names}

    def forward_all(
        self, blobs: Sequence[str] | None = None, **inputs: Array
    ) -> Arrays:
        """`forward` on any number of samples, a batch at a time."""
        results = [
            copied(self.forward(blobs, None, None, **x))
            for x in batches(inputs, self._blobs[0].shape[0])
        ]
        return joined(results, inputs)

    def forward_backward_all(
        self,
        blobs: Sequence[str] | None = None,
        diffs: Sequence[str] | None = None,
        **arrays: Array,
    ) -> tuple[Arrays, Arrays]:
        """The same with `backward`. `arrays` holds inputs, and outputs' gradients."""
        values, gradients = [], []
        for batch in batches(arrays, self._blobs[0].shape[0]):
            given = {name: batch.pop(name) for name in self.inputs if name in batch}
            values.append(copied(self.forward(blobs, None, None, **given)))
            gradients.append(copied(self.backward(diffs, None, None, **batch)))
        return joined(values, arrays), joined(gradients, arrays)

    def set_input_arrays(self, data: Array, labels: Array) -> None:
        first = self._engine.steps[0]
        if not isinstance(first, MemoryData):
            raise ConversionError(
                "set_input_arrays needs MemoryData as the first layer."
            )
        first.take(data, labels)

    def clear_param_diffs(self) -> None:
        for step in self._engine.steps:
            for blob in step.weights:
                blob.gradient.clear()

    def copy_from(self, path: AnyPath) -> None:
        file = open_file(existing(path))
        self._engine.load(SavedWeights(self._engine.sources.net, file))
        self._weights_file = str(file)
        vars(self).pop("params", None)

    load_hdf5 = copy_from

    def share_with(self, other: "Net") -> None:
        """Use the very weights of another net, for the layers of the same names."""
        self._engine.share_with(other._engine)

    def save(self, path: AnyPath) -> None:
        save_caffemodel(self._engine.steps, Path(path))

    def save_hdf5(self, path: AnyPath) -> None:
        save_hdf5(self._engine.steps, Path(path))

    def before_forward(self, callback: Callback) -> None:
        self._callbacks.setdefault("before forward", []).append(callback)

    def after_forward(self, callback: Callback) -> None:
        self._callbacks.setdefault("after forward", []).append(callback)

    def before_backward(self, callback: Callback) -> None:
        self._callbacks.setdefault("before backward", []).append(callback)

    def after_backward(self, callback: Callback) -> None:
        self._callbacks.setdefault("after backward", []).append(callback)

    def _forward(self, first: int, last: int) -> float:
        self._run("forward", first, last)
        return self._engine.loss(first, last)

    def _backward(self, last: int, first: int) -> None:
        self._run("backward", first, last)

    def _top_ids(self, layer: int) -> list[int]:
        return list(map(self._blob_names.index, self._engine.steps[layer].top_names))

    def _bottom_ids(self, layer: int) -> list[int]:
        return list(map(self._blob_names.index, self._engine.steps[layer].bottom_names))

    def _run(self, direction: str, first: int, last: int) -> None:
        self._warn_of_unloaded()
        run = getattr(self._engine, direction)
        if not self._callbacks:
            run(first, last)
            return
        for at in range(first, last + 1)[:: 1 if direction == "forward" else -1]:
            for callback in self._callbacks.get(f"before {direction}", ()):
                callback(at)
            run(at, at)
            for callback in self._callbacks.get(f"after {direction}", ()):
                callback(at)

    def _warn_of_unloaded(self) -> None:
        unloaded, self._unloaded = self._unloaded, {}
        names = [
            step.name
            for step, sums in unloaded.items()
            if self._weights_file
            and step not in self._engine.loaded
            and _checksums(step) == sums
        ]
        if names:
            warnings.warn(
                f"{self._weights_file} has no weights for {listing(names)}. As in "
                "Caffe, those layers run untrained, on the values of their fillers.",
                stacklevel=4,
            )

    def _index(self, name: str | None, default: int) -> int:
        if name is not None and name not in self._layer_names:
            hint = did_you_mean(str(name), self._layer_names)
            raise ValueError(f"The net has no layer {name!r}.{hint}")
        return default if name is None else self._layer_names.index(name)

    def _assign(self, given: Arrays, names: list[str], side: str) -> None:
        if given and set(given) != set(names):
            raise ValueError(f"Give an array for each of {names}, not {list(given)}.")
        for name, array in given.items():
            blob = self.blobs[name]
            if np.shape(array)[:1] != blob.shape[:1]:
                raise ValueError(
                    f"{name!r} is {blob.shape}, but its array is {np.shape(array)}. "
                    "Reshape the blob first, or use `forward_all`."
                )
            (blob.values if side == "data" else blob.gradient).write(array)


def _checksums(step: Step) -> list[int]:
    return [zlib.crc32(blob.values.peek().data) for blob in step.weights]

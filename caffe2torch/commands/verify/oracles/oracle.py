"""What Caffe computes: by the built-in reference, or from a dump of its blobs."""

import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from caffe2torch.commands.verify.subject import Inputs, Subject
from caffe2torch.commands.verify.wiring import Wiring
from caffe2torch.compiler.conversion import Conversion
from caffe2torch.errors import ConversionError, dimensions, listing
from caffe2torch.formats.arrays import Array, Shape
from caffe2torch.model.probes import Stop
from caffe2torch.net.layer import Blob, Layer
from caffe2torch.net.net import Net
from caffe2torch.reference.context import Formula
from caffe2torch.reference.forward import Forward


class Oracle:
    """Gives each blob's value once, in the order in which the model makes them."""

    def value(self, blob: Blob) -> Array | None:
        raise NotImplementedError

    def adopt(self, blob: Blob, value: Array) -> bool:
        """Offer the model's value for a blob that has none. True if it was taken."""
        return False


class Reference(Forward, Oracle):
    """The NumPy reference. Where it has no value, it goes on from the model's."""

    def __init__(
        self, conversion: Conversion, subject: Subject, inputs: Inputs
    ) -> None:
        wiring = subject.wiring
        super().__init__(
            wiring,
            conversion.supply.of,
            conversion.dialect,
            conversion.registry.formulas,
            {blob: inputs[blob.name] for blob in wiring.inputs},
            (blob for blob in wiring.makers if subject.stops[Stop(blob)]),
        )

    def formula(self, layer: Layer) -> Formula | None:
        return None if layer.is_random else super().formula(layer)

    def adopt(self, blob: Blob, value: Array) -> bool:
        self.live[blob] = value.copy()
        return True


class Dump(Oracle):
    """An .npz file, read one array at a time. Keys are listed in docs/verify.md."""

    def __init__(self, path: Path, net: Net, wiring: Wiring) -> None:
        self.path, self.wiring = path, wiring
        with self._opened() as file:
            stored = [n[:-4] for n in file.namelist() if n.endswith(".npy")]
        candidates = _keys(net, wiring)
        present = set(stored)
        self.keys = {
            blob: key
            for blob, keys in candidates.items()
            if (key := next((key for key in keys if key in present), None)) is not None
        }
        held = f"It holds {listing(stored) or 'nothing'}."
        if lacking := [candidates[b][0] for b in wiring.inputs if b not in self.keys]:
            raise ConversionError(
                f"{path} lacks the net's input. Save it as {listing(lacking)}. {held}"
            )
        if self.keys.keys() <= set(wiring.inputs) < wiring.makers.keys():
            raise ConversionError(
                f"{path} has none of the net's blobs. Save each as 'blob/NAME'. {held}"
            )
        self.inputs = {blob.name: self._input(blob) for blob in wiring.inputs}

    def value(self, blob: Blob) -> Array | None:
        return self._read(blob) if blob in self.keys else None

    def _input(self, blob: Blob) -> Array:
        x, declared = self._read(blob), self.wiring.shapes[blob]
        other_channels = x.ndim > 3 and x.shape[1:2] != declared[1:2]
        if x.ndim != len(declared) or other_channels or not x.size:
            raise ConversionError(
                f"{self.path} has a {dimensions(x.shape)} input {blob.name!r}, where "
                f"the net takes {dimensions(declared)}. Save it as Caffe holds it."
            )
        return x

    def _read(self, blob: Blob) -> Array:
        with self._opened() as file, file.open(f"{self.keys[blob]}.npy") as member:
            x = np.lib.format.read_array(member, allow_pickle=False)
            x = x.astype(np.float32, casting="same_kind", copy=False)
        return _with_rank(x, self.wiring.shapes[blob])

    @contextmanager
    def _opened(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as file:
                yield file
        except OSError as error:
            raise ConversionError(
                f"Cannot read {self.path}: {error.strerror or error}. Check the path."
            ) from None
        except (
            *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError),
            *(ValueError, TypeError, MemoryError),
        ) as error:
            raise ConversionError(
                f"{self.path} is not an .npz file of numbers: {error}. Write it with "
                "numpy.savez, or with the script that --print-script shows."
            ) from None


def _keys(net: Net, wiring: Wiring) -> dict[Blob, list[str]]:
    """The keys under which each blob may be stored, the best first."""
    last = {top.name: top for layer in net.layers for top in layer.tops}
    overwritten = {t for layer in net.layers for t in layer.tops if last[t.name] != t}
    for layer in reversed(net.layers):
        if (
            layer.traits.view
            and len(layer.bottoms) == 1
            and overwritten.intersection(layer.tops)
        ):
            overwritten.update(layer.bottoms)
    writes: Counter[str] = Counter()
    keys = {}
    for layer in net.layers:
        for top in layer.tops:
            writes[top.name] += 1
            keys[top] = [f"input/{top.name}"] * (top in wiring.inputs)
            keys[top].append(f"step/{writes[top.name]}/{top.name}")
            if top not in overwritten:
                keys[top] += [f"blob/{top.name}", top.name]
    return {blob: keys.get(blob, []) for blob in wiring.makers}


def _with_rank(x: Array, declared: Shape) -> Array:
    """Old forks give every blob four axes, with 1s at the end."""
    rank = len(declared)
    if x.ndim > rank and set(x.shape[rank:]) == {1}:
        return x.reshape(x.shape[:rank])
    if x.ndim < rank and set(declared[x.ndim :]) == {1}:
        return x.reshape(x.shape + declared[x.ndim :])
    return x

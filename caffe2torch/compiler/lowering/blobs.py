"""Hands each layer its blobs, and accounts for those that are missing or do not fit."""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from caffe2torch.compiler.ir.graph import Weight
from caffe2torch.compiler.lowering.fillers import fixed_upsampling, run_filler
from caffe2torch.compiler.lowering.missing import missing_weights
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.dialects.topics import REPEATED_NAMES, STOCK
from caffe2torch.errors import dimensions
from caffe2torch.formats.arrays import Array, Shape
from caffe2torch.formats.caffemodel import MAX_AXES, unpadded
from caffe2torch.formats.message import Message
from caffe2torch.net.layer import Layer, LayerError
from caffe2torch.net.weights import SavedWeights, Slot, blobs_in, stated_slot

MAX_VALUES = 2**31 - 1  # in one blob; Caffe's own limit
MAX_FILLED = 2**28  # in all the blobs that fillers make for one net
_SMALL = 16


class BlobMismatch(LayerError):
    """A saved blob has another shape than its layer needs."""

    def __init__(self, message: str, layer: Layer, needed: Shape, found: Shape) -> None:
        super().__init__(message, layer)
        self.needed, self.found = needed, found


class _Shared(NamedTuple):
    owner: Layer
    shape: Shape
    multipliers: tuple[float, ...]
    loose: bool  # its users need only agree on the number of values


class BlobSupply:
    """The saved blobs, and beside them what fillers make for one build."""

    def __init__(
        self, sources: Sources, saved: SavedWeights, init_missing: bool = False
    ) -> None:
        self.saved = saved
        self.dialect, self.fillers = sources.dialect, sources.registry.fillers
        self.init_missing = init_missing
        self.blobs = dict(saved.blobs)
        if saved.in_turn and self.dialect.meaning(REPEATED_NAMES) != STOCK:
            self.blobs.update(saved.in_turn)
        self.apart: set[Layer] = set()  # the layers that keep their own shared copies
        self.fixed: dict[Layer, str] = {}  # as good as saved, each with its filler
        self.missing: dict[Layer, None] = {}  # an ordered set of all that were filled
        self._lacking: dict[Layer, None] = {}  # those that need --init-missing
        self._filled = 0
        self._shared: dict[str, _Shared] = {}

    def slot(self, layer: Layer, index: int) -> Slot:
        return (layer.key, index) if layer in self.apart else stated_slot(layer, index)

    def of(self, layer: Layer) -> list[Array]:
        """A layer's blobs, in the shapes in which they were saved or filled."""
        return blobs_in(self.blobs, partial(self.slot, layer))

    def take(
        self,
        layer: Layer,
        index: int,
        shape: Shape,
        filler: Message | None,
        fill: float,
    ) -> Weight:
        check_size(layer, "a blob", shape)
        key = self.slot(layer, index)
        if key not in self.blobs:
            self._fill(layer, index, shape, filler, fill)
        array = self.blobs[key]
        specs = layer.fields.param[index : index + 1]
        multipliers = tuple(m for x in specs for m in (x.lr_mult, x.decay_mult)) or (
            1.0,
            1.0,
        )
        loose = False
        if isinstance(key, str):
            if key not in self._shared:
                modes = (spec.share_mode for _, spec in self.saved.users[key])
                self._shared[key] = _Shared(
                    layer, shape, self._multipliers(key), "PERMISSIVE" in modes
                )
            owner, owners_shape, multipliers, loose = self._shared[key]
            if shape != owners_shape:
                self._check_sharing(layer, index, shape, owner, owners_shape)
                key = layer.key, index  # one Parameter has one shape
        if not (loose and array.size == math.prod(shape)):
            self._check_shape(layer, index, array, shape)
        if array.size <= _SMALL:  # these may reach the state dict only as a divisor
            check_finite(layer, array)
        weight = Weight(
            array.reshape(shape), layer, key, multipliers[0], multipliers[1]
        )
        slot = self.slot(layer, index)
        return replace(weight, inverse=lambda values, _: {slot: values})

    def _fill(
        self,
        layer: Layer,
        index: int,
        shape: Shape,
        filler: Message | None,
        fill: float,
    ) -> None:
        # Layers that share the blob, and the reference, must see the same values.
        key = self.slot(layer, index)
        with np.errstate(over="ignore"):
            self.blobs[key] = np.broadcast_to(np.float32(fill), shape)
        self.missing[layer] = None
        kind = "constant" if filler is None else filler.type
        # A fixed kernel, with its constant bias, is often left out on purpose.
        if (kind == "bilinear" or kind in self.fillers) and index == 0:
            self.fixed[layer] = kind
        elif kind != "constant" or layer not in self.fixed:
            self._lacking[layer] = None
            self.fixed.pop(layer, None)
        if self.init_missing or layer not in self._lacking:  # or it is one value
            self._filled += math.prod(shape)
        if self._filled > MAX_FILLED:
            raise layer.error(
                f"has no saved weights for its blob of {dimensions(shape)}, and "
                f"fillers make at most {MAX_FILLED:,} values for a net, the limit. "
                "Give the matching caffemodel, or check the layer's sizes."
            )
        if filler is not None and kind in self.fillers:
            self.blobs[key] = self.fillers[kind](filler, shape)
        elif filler is not None and (self.init_missing or layer not in self._lacking):
            self.blobs[key] = run_filler(layer, index, filler, shape, self.dialect)
        # Zeros that cannot learn would cut off all before them. Authors' scripts set
        # these kernels, after Caffe has filled them.
        is_zero = kind == "constant" and not (fill if filler is None else filler.value)
        starts_zero = self.init_missing and is_zero and index == 0
        if starts_zero and (kernel := fixed_upsampling(layer, shape)) is not None:
            self.blobs[key], self.fixed[layer] = kernel, "bilinear"

    def _multipliers(self, name: str) -> tuple[float, ...]:
        """A shared blob's `lr_mult` and `decay_mult`, which any user may give."""
        chosen = []
        for field in ("lr_mult", "decay_mult"):
            users = self.saved.users[name]
            given = {spec.get(field): layer for layer, spec in users if spec.has(field)}
            if len(given) > 1:
                first, second, *_ = given.values()
                raise second.error(
                    f"shares {name!r} with {first.name!r}, but gives it another "
                    f"{field}. Give it once."
                )
            chosen.append(next(iter(given), 1.0))
        return tuple(chosen)

    def _check_sharing(
        self, layer: Layer, index: int, shape: Shape, owner: Layer, owners_shape: Shape
    ) -> None:
        spec = layer.fields.param[index]
        cause = (
            f"shares {spec.name!r} with {owner.name!r}, but needs it to be "
            f"{dimensions(shape)}, not {dimensions(owners_shape)}."
        )
        if spec.share_mode == "STRICT" or math.prod(shape) != math.prod(owners_shape):
            error = layer.error(f"{cause} Give each a name of its own.")
            raise BlobMismatch(str(error), layer, shape, owners_shape)
        if self.saved.net.phase == "train":
            raise layer.error(
                f"{cause} One Parameter cannot train in two shapes. Convert it at "
                "phase test, or give each a name of its own."
            )

    def _check_shape(
        self, layer: Layer, index: int, array: Array, shape: Shape
    ) -> None:
        if unpadded(array.shape) != unpadded(shape):
            remedy = self._remedy(layer, other_kind=array.ndim != len(shape))
            error = layer.error(
                f"needs blob {index} to be {dimensions(shape)}, but it is "
                f"{dimensions(array.shape)} in {self._origin}. {remedy}"
            )
            raise BlobMismatch(str(error), layer, shape, array.shape)

    def check_count(self, layer: Layer, taken: int) -> None:
        layer.fields.ignore("blobs")  # the reader has taken them
        saved = self.saved.counts.get(layer, taken)
        if saved != taken:
            raise layer.error(
                f"has {taken} blobs, but {self._origin} holds {saved} for it. "
                + self._remedy(layer, other_kind=True)
            )

    @property
    def _origin(self) -> object:
        return self.saved.file or self.saved.net.file

    def _remedy(self, layer: Layer, other_kind: bool) -> str:
        """`other_kind`: the blobs differ in more than their sizes."""
        namesakes = (one for one in self.saved.net.layers if one.name == layer.name)
        if sum(not one.is_input for one in namesakes) > 1:
            return (
                "Its name is repeated, and Caffe loads every saved copy into the first "
                "layer of a name. Rename the layers, and save the weights again."
            )
        saved_as = self.saved.types.get(layer) or layer.type
        if other_kind and saved_as != layer.type:
            return (
                f"They were saved from a {saved_as} layer, so the type was changed "
                f"since. Give it the type {saved_as} again, with that type's fields."
            )
        return (
            "Use the prototxt that came with these weights, or rename the layer to "
            "train it anew."
        )

    def check_complete(self) -> None:
        if self._lacking and not self.init_missing:
            raise missing_weights(self._lacking, self.saved, self.of)


def check_size(layer: Layer, what: str, shape: Shape) -> None:
    if len(shape) > MAX_AXES:
        raise layer.error(f"gives {what} more than {MAX_AXES} axes, the limit.")
    if min(shape, default=1) < 1 or math.prod(shape) > MAX_VALUES:
        raise layer.error(
            f"would have {what} of {dimensions(shape)}. Caffe's limit for a blob is "
            f"from 1 to {MAX_VALUES:,} values: check the sizes."
        )


def check_finite(layer: Layer, array: Array) -> None:
    # Unlike `isfinite`, the extremes need no array as large as the blob.
    if not np.isfinite([array.min(initial=0), array.max(initial=0)]).all():
        raise layer.error(
            "has weights that are NaN or infinite: training diverged, or the file "
            "is damaged. Use an earlier snapshot, or download it again."
        )

"""The running net."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import groupby

import numpy as np

from caffe2torch.commands.devices import computing_on
from caffe2torch.compat.engine.blobs import Blob, Memory
from caffe2torch.compat.engine.building import Override, live_lowering, steps_of
from caffe2torch.compat.engine.converted import Converted
from caffe2torch.compat.engine.data_layers import explain_masks
from caffe2torch.compat.engine.fused import Fused, can_fuse
from caffe2torch.compat.engine.steps import Step
from caffe2torch.compat.engine.wiring import is_hidden, plan_backward, with_splits
from caffe2torch.compat.session import SESSION
from caffe2torch.compiler.lowering.driver import Shapes
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.errors import dimensions
from caffe2torch.formats.arrays import Array, Shape
from caffe2torch.formats.caffemodel import unpadded
from caffe2torch.net.layer import Layer
from caffe2torch.net.weights import SavedWeights, Slot, stated_slot

# Each range that is optimized copies its weights, and a script may try every `end`.
_MOST_COPIES = 3


class Engine:
    """`steps` are Caffe's layers, and ranges of them include both ends."""

    def __init__(
        self, sources: Sources, shapes: Shapes, override: Override = lambda _: None
    ) -> None:
        self.sources = sources
        self.blobs: dict[str, Blob] = {}
        self.loaded: set[Step] = set()  # the layers that a file has given weights
        self.may_fuse = sources.options.phase == "test"
        self._all: list[Step] = []
        self._shared: dict[Slot, Blob] = {}
        self._ranges: dict[tuple[int, int], list[Step | Fused]] = {}
        unread: set[str] = set()
        steps = list(steps_of(live_lowering(sources), override))
        for step, loss_weights in with_splits(steps):
            step.bottoms = [self.blobs[name] for name in step.bottom_names]
            for name, weight in zip(step.top_names, loss_weights, strict=True):
                blob = self.blobs.setdefault(name, Blob(shapes.get(name, ())))
                blob.loss_weight = weight or blob.loss_weight
                step.tops.append(blob)
            step.setup()
            step.reshape()
            self._take_weights(step, sources.weights)
            self._all.append(step)
            if not is_hidden(step):
                unread.difference_update(step.bottom_names)
                unread.update(step.top_names)
        self.steps = [step for step in self._all if not is_hidden(step)]
        explain_masks(self.steps)
        self.outputs = sorted(unread)
        self.inputs = [name for x in self.steps if x.is_input for name in x.top_names]
        plan_backward(self._all, sources.net.fields.force_backward)

    def load(self, saved: SavedWeights) -> None:
        """Copy weights by layer name. They may also show what the layers mean."""
        sources = replace(self.sources, weights=saved)
        lowering = live_lowering(sources)
        converted = [step for step in self._all if isinstance(step, Converted)]
        changed = [
            x for x in converted if x.source in saved.counts or x not in self.loaded
        ]
        for step in changed:
            for index, blob in enumerate(step.weights):
                if step.source not in saved.counts:
                    slot = stated_slot(step.source, index)
                    lowering.supply.blobs.setdefault(slot, blob.values.peek())
        for step in changed:  # a file that does not fit must leave the net as it is
            if step.source in saved.counts:
                Converted(step.source, lowering).plan(_bottom_shapes(step))
        self.settle()
        self._ranges.clear()
        for step in changed:
            step.use(lowering)
            step.plan(_bottom_shapes(step))
        for any_step in self._all:
            if any_step.source in saved.counts:
                self._take_weights(any_step, saved)
        plan_backward(self._all, sources.net.fields.force_backward)

    def share_with(self, other: "Engine") -> None:
        own = {step.name: step for step in reversed(self.steps)}
        pairs = [(own[x.name], x) for x in other.steps if x.weights and x.name in own]
        for step, theirs in pairs:
            _check_fit(step, [blob.shape for blob in theirs.weights])
        self.settle()
        for step, theirs in pairs:
            self.loaded.add(step)
            for blob, source in zip(step.weights, theirs.weights, strict=True):
                blob.values = source.values

    def unloaded(self) -> list[Step]:
        """The layers whose weights only fillers have made, fixed kernels aside."""
        return [
            step
            for step in self.steps
            if isinstance(step, Converted)
            and step not in self.loaded
            and step.source in step.supply.missing
            and step.source not in step.supply.fixed
        ]

    def position(self, layer: Layer | None) -> int:
        return next(at for at, step in enumerate(self.steps) if step.source is layer)

    def multipliers(self) -> dict[Blob, tuple[float, float]]:
        """Each weight once, in Caffe's order, with its `lr_mult` and `decay_mult`."""
        found: dict[Blob, tuple[float, float]] = {}
        for step in self.steps:
            fixed = step.fixed_weights() if step.weights else ()
            for index, blob in enumerate(step.weights):
                found.setdefault(
                    blob, (0, 0) if blob in fixed else step.multipliers(index)
                )
        return found

    def reshape(self) -> None:
        for step in self._all:
            step.reshape()

    def forward(self, first: int, last: int) -> None:
        if (first, last) not in self._ranges:
            self._ranges[first, last] = self._parts(first, last)
        with _exact_device():
            for part in self._ranges[first, last]:
                part.forward()

    def backward(self, first: int, last: int) -> None:
        self.stop_fusing()
        with _exact_device():
            for step in reversed(self.steps[first : last + 1]):
                if step.needs_backward:
                    step.backward()

    def stop_fusing(self) -> None:
        if self.may_fuse:
            self.settle()
            self.may_fuse = False
            self._ranges.clear()

    def settle(self) -> None:
        for parts in self._ranges.values():
            for part in parts:
                if isinstance(part, Fused):
                    part.settle()

    def loss(self, first: int, last: int) -> float:
        """The weighted sum of the losses that these layers have made."""
        tops = {x: None for step in self.steps[first : last + 1] for x in step.tops}
        return sum(
            float(np.vdot(top.values.peek(), top.gradient.peek()))
            for top in tops
            if top.loss_weight
        )

    def _parts(self, first: int, last: int) -> list[Step | Fused]:
        if first > last:
            return []
        following = self.steps[last + 1 : last + 2]
        end = self._all.index(following[0]) if following else len(self._all)
        steps = self._all[self._all.index(self.steps[first]) : end]
        parts: list[Step | Fused] = []
        fuses = self.may_fuse and self._fused < _MOST_COPIES * len(self._all)
        for fusable, run in groupby(steps, lambda x: fuses and can_fuse(x)):
            group = list(run)
            if fusable and sum(isinstance(x, Converted) for x in group) > 1:
                parts.append(Fused(group, self._wanted(group, self.steps[last])))
            else:
                parts += group
        return parts

    @property
    def _fused(self) -> int:
        parts = (part for parts in self._ranges.values() for part in parts)
        return sum(len(part.steps) for part in parts if isinstance(part, Fused))

    def _wanted(self, group: list[Step], last: Step) -> set[Memory]:
        """The blobs of a group that are certain to be read."""
        later = self._all[self._all.index(group[-1]) + 1 :]
        wanted = [self.blobs[name] for name in self.outputs] + last.tops
        wanted += (blob for step in later for blob in step.bottoms)
        wanted += (blob for step in group for blob in step.tops if blob.loss_weight)
        return {blob.values for blob in wanted}

    def _take_weights(self, step: Step, saved: SavedWeights) -> None:
        """Fill a layer's blobs, keeping those that a script may hold already."""
        layer = step.source
        if layer is None:
            return
        if layer in saved.counts:
            self.loaded.add(step)
        slot = partial(stated_slot, layer)
        if isinstance(step, Converted):
            taken = step.supply.taken.get(layer, {}).values()
            given = zip(step.supply.of(layer), taken, strict=False)
            arrays = [array.reshape(weight.array.shape) for array, weight in given]
            slot = partial(step.supply.slot, layer)
            del step.weights[len(arrays) :]
        else:
            is_saved = step.weights and layer in saved.counts
            arrays = _fitted(step, saved.of(layer)) if is_saved else []
        for index, blob in enumerate(step.weights):
            step.weights[index] = self._shared.setdefault(slot(index), blob)
        for index, array in enumerate(arrays):
            if index == len(step.weights):
                blob = Blob(array.shape, is_weight=True)
                step.weights.append(self._shared.setdefault(slot(index), blob))
            step.weights[index].values.reshape(array.shape)
            step.weights[index].values.write(array)
        if isinstance(step, Converted):
            step.supply_weights()


def _bottom_shapes(step: Step) -> tuple[Shape, ...]:
    return tuple(blob.shape for blob in step.bottoms)


def _fitted(step: Step, arrays: list[Array]) -> list[Array]:
    _check_fit(step, [array.shape for array in arrays])
    pairs = zip(arrays, step.weights, strict=True)
    return [array.reshape(blob.shape) for array, blob in pairs]


def _check_fit(step: Step, given: list[Shape]) -> None:
    own = [blob.shape for blob in step.weights]
    if step.source and list(map(unpadded, own)) != list(map(unpadded, given)):
        raise step.source.error(
            f"has blobs of {', '.join(map(dimensions, own)) or 'no shape'}, but is "
            f"given {', '.join(map(dimensions, given))}. Rename the layer to train it "
            "anew."
        )


def _exact_device() -> AbstractContextManager[object]:
    return computing_on(SESSION.device) if SESSION.use_gpu else nullcontext()

"""Runs the model twice beside the oracle: left to itself, and fed the true values."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from caffe2torch.commands.devices import is_out_of_memory
from caffe2torch.commands.verify.compare import ties
from caffe2torch.commands.verify.compare.difference import Difference, compare
from caffe2torch.commands.verify.oracles.oracle import Oracle
from caffe2torch.commands.verify.report.findings import Row
from caffe2torch.commands.verify.subject import Inputs, Subject, as_array
from caffe2torch.formats.arrays import Array
from caffe2torch.model.probes import Crash, PausedRun, Stop
from caffe2torch.net.layer import Blob

_NOTHING = np.zeros(0, np.float32)
Disturb = Callable[[Blob, Array], Array]


def measure(
    subject: Subject,
    oracle: Oracle,
    inputs: Inputs,
    disturb: Disturb = lambda _, value: value,
) -> dict[Blob, Row]:
    """Each blob's two errors. `disturb` changes every value before it is fed in."""
    fed = {b.name: disturb(b, inputs[b.name]) for b in subject.wiring.inputs}
    with subject.paused(fed) as free:
        comparison = _Comparison(subject, oracle, free, disturb)
        try:
            subject.run(fed, comparison.see)
        except Crash as crash:
            if is_out_of_memory(crash):  # which is no fault of the model's
                raise
            comparison.blame(crash)
        else:
            comparison.check_returned()
    return comparison.rows


class _Comparison:
    def __init__(
        self, subject: Subject, oracle: Oracle, free: PausedRun, disturb: Disturb
    ) -> None:
        self.subject, self.wiring = subject, subject.wiring
        self.oracle, self.free, self.disturb = oracle, free, disturb
        self.rows = {
            blob: Row(layer, blob, self.wiring.shapes[blob])
            for blob, layer in self.wiring.makers.items()
        }
        self.reached: set[Stop] = set()
        self.fed = set(self.wiring.inputs)  # the blobs on which both sides now agree
        self.outputs: dict[Blob, Array] = {}
        self.choices: dict[Blob, Array] = {}  # what a layer is about to choose among

    def see(self, stop: Stop, value: Tensor) -> Tensor:
        self.reached.add(stop)
        row, free = self.rows[stop.blob], self.free.advance(stop)
        if stop.returned and free is not None:
            row.returned = as_array(free)
        if stop.returned and Stop(row.blob) in self.reached:
            if row.own:  # edited code may lie between the last layer and `return`
                self._compare(row, self.outputs[row.blob], value, free)
            return value
        row.shape, expected = tuple(value.shape), self.oracle.value(row.blob)
        if expected is not None or self.oracle.adopt(row.blob, as_array(value)):
            row.covers = self.wiring.upstream([row.blob], self.fed)
            self.fed.add(row.blob)
            if row.blob not in self.wiring.inputs and any(
                x.is_random for x in row.covers
            ):
                row.status = "random"
            elif expected is not None:
                self._compare(row, expected, value, free)
            if expected is not None:
                row.shape = expected.shape
                value = _like(value, self.disturb(row.blob, expected))
            if row.status == "random":  # both runs go on from the same draw
                self.free.value = value.clone()
        self.choices = {
            blob: x for blob, x in self.choices.items() if self._is_awaited(blob)
        }
        if self._is_awaited(row.blob):
            self.choices[row.blob] = as_array(value).copy()
        return value

    def _is_awaited(self, blob: Blob) -> bool:
        return any(
            ties.chooses(reader) and Stop(reader.tops[-1]) not in self.reached
            for reader in self.wiring.readers[blob]
        )

    def _compare(
        self, row: Row, expected: Array, value: Tensor, free: Tensor | None
    ) -> None:
        precision, found = self.subject.precision, as_array(value)
        indices = ties.holds_indices(row.layer, row.blob)
        own = compare(expected, found, indices)
        left_alone = _NOTHING if free is None else as_array(free)
        total = compare(expected, left_alone, indices)
        # Keeping a plane of every blob would fragment the heap, by a gigabyte or so.
        if own.error > precision.tolerance / 10:
            own = own.with_planes(expected, found)
        if row.blob in self.wiring.outputs:
            self.outputs[row.blob] = expected
            total = total.with_planes(expected, left_alone)
        row.total = _worse(row.total, total)
        if _worse(row.own, own) is not own:
            return
        row.own, row.status = own, "agrees"
        if own.error > precision.tolerance:
            bottom = (
                self.choices.get(row.layer.bottoms[0]) if row.layer.bottoms else None
            )
            exact = len(row.covers) == 1 and not precision.reduced
            flipped = ties.is_tie(
                row.covers,
                row.blob,
                bottom,
                (expected, found),
                precision.tolerance,
                exact,
            )
            row.status = "flip" if flipped else "differs"

    def blame(self, crash: Crash) -> None:
        """Charge a crash to the first blob that the module at fault still owed."""
        stops = self.subject.stops
        owed = [stop for stop in stops if stops[stop] and stop not in self.reached]
        inside = (
            stop
            for stop in owed
            if any(f"{p.path}.".startswith(f"{crash.path}.") for p in stops[stop])
        )
        for stop in owed:
            if not stop.returned:
                self.rows[stop.blob].note = "not reached"
        self._fail(next(inside, (owed or list(stops))[0]), f"The model raises {crash}")

    def check_returned(self) -> None:
        for stop in self.subject.stops:
            if stop.returned and stop not in self.reached:
                self._fail(stop, f"The model does not return {stop.blob.name!r}.")

    def _fail(self, stop: Stop, note: str) -> None:
        row = self.rows[stop.blob]
        row.status, row.note, row.own = "differs", note, None
        row.covers = self.wiring.upstream([stop.blob], self.fed)


def _worse(old: Difference | None, new: Difference) -> Difference:
    return old if old and old.error >= new.error else new


def _like(value: Tensor, array: Array) -> Tensor:
    """A tensor of the array's values, with the type, device and layout of `value`."""
    new = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    if new.shape == value.shape or new.numel() == value.numel() == 1:
        return torch.empty_like(value).copy_(new.reshape(value.shape))
    return new.to(value, copy=True)

"""Tells faults from what follows them, and from rounding."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from caffe2torch.commands.verify.compare import ties
from caffe2torch.commands.verify.compare.lockstep import measure
from caffe2torch.commands.verify.oracles.oracle import Oracle
from caffe2torch.commands.verify.report.findings import Row
from caffe2torch.commands.verify.subject import Inputs, Subject, as_array
from caffe2torch.commands.verify.wiring import Wiring
from caffe2torch.formats.arrays import Array
from caffe2torch.model.probes import PausedRun, Stop
from caffe2torch.net.layer import Blob, Layer

NOISE_MARGIN = 20  # times the movement that one rounding of a layer's input causes
_STEP = float(np.finfo(np.float32).eps)
MOST_EXCUSED = 1e-2  # a layer's own error beyond this is a fault, however noisy


def compare_layers(subject: Subject, oracle: Oracle, inputs: Inputs) -> list[Row]:
    """A row for each blob that matters, with its final status."""
    rows, wiring = measure(subject, oracle, inputs), subject.wiring
    tolerance = subject.precision.tolerance
    drifting = _trace(rows, wiring, tolerance)
    faults = [row for row in rows.values() if row.status == "differs"]
    if subject.precision.reduced:  # the drift is what the user came to measure
        drifting = []
    elif _may_be_noise(faults[0]) if faults else drifting:
        noise = _noise(subject, inputs, rows)
        for row in filter(_may_be_noise, faults):
            if _explains(noise[row.blob].own_error, row.own_error):
                row.status = "rounding"
        # Of thousands of blobs, some nearly cancel out and so magnify plain rounding.
        suspect = wiring.downstream(
            blob
            for blob, row in rows.items()
            if not _explains(max(noise[blob].own_error or 0, _STEP), row.own_error)
        ).union(wiring.outputs)
        drifting = [
            row
            for row in _trace(rows, wiring, tolerance)
            if row.blob in suspect and not _explains(noise[row.blob].error, row.error)
        ]
    if drifting and not any(row.status == "differs" for row in rows.values()):
        _blame_drift(drifting[0], rows, wiring)
        _trace(rows, wiring, tolerance)
    _mark_hidden(rows)
    return [
        row
        for blob, row in rows.items()
        if row.covers or wiring.readers[blob] or blob in wiring.outputs
    ]


def _trace(rows: Mapping[Blob, Row], wiring: Wiring, tolerance: float) -> list[Row]:
    """Explain each accumulated error by what is upstream. Return those that remain."""
    upstream: dict[Blob, set[str]] = {}
    unexplained = []
    for blob, row in rows.items():
        causes = set().union(*(upstream[bottom] for bottom in row.layer.bottoms))
        if row.own and row.status not in ("differs", "flip"):
            if (row.error or 0) <= tolerance:
                row.status = "agrees" if row.own.error <= tolerance else "rounding"
            elif "differs" in causes:
                row.status = "follows"
            elif "flip" in causes:
                row.status = "after flip"
            elif _can_tie(row, wiring):
                row.status = "flip"
            else:
                row.status = "rounding"
                unexplained.append(row)
        upstream[blob] = causes | {row.status}
    return unexplained


def _can_tie(row: Row, wiring: Wiring) -> bool:
    # A loss truncates its labels, so a resized 1 may be class 0 or class 1.
    labels = row.layer.bottoms[1:] if row.layer.traits.loss else ()
    return (
        ties.chooses(row.layer, row.blob)
        or any(map(ties.chooses, row.covers[:-1]))
        or any(wiring.makers[blob].traits.keeps == "range" for blob in labels)
    )


def _may_be_noise(row: Row) -> bool:
    small = row.own is not None and row.own.error <= MOST_EXCUSED
    return small and not any(map(ties.chooses, row.covers))


def _explains(noise: float | None, error: float | None) -> bool:
    return (error or 0) <= NOISE_MARGIN * (noise or 0) < math.inf


class _Rerun(Oracle):
    """The model's own values, at the blobs that the real oracle had."""

    def __init__(self, run: PausedRun, blobs: Collection[Blob]) -> None:
        self.run, self.blobs = run, blobs

    def value(self, blob: Blob) -> Array | None:
        value = self.run.advance(Stop(blob)) if blob in self.blobs else None
        return None if value is None else as_array(value).copy()


def _noise(
    subject: Subject, inputs: Inputs, rows: Mapping[Blob, Row]
) -> dict[Blob, Row]:
    """How far the model moves from itself when its values are rounded another way."""
    random = np.random.default_rng(0)

    def disturb(_: Blob, x: Array) -> Array:
        if (x == x.round()).all():  # labels and indices must stay whole
            return x
        signs = random.integers(-1, 2, x.shape, np.int8)
        return np.asarray(x * (1 + np.float32(_STEP) * signs), np.float32)

    with subject.paused(inputs) as plain:
        fed = {blob for blob, row in rows.items() if row.covers}
        return measure(subject, _Rerun(plain, fed), inputs, disturb)


def _blame_drift(drifted: Row, rows: Mapping[Blob, Row], wiring: Wiring) -> None:
    before = [rows[top] for x in wiring.upstream([drifted.blob]) for top in x.tops]
    worst = max(before, key=lambda row: row.own_error or 0)
    worst.status = "differs"
    worst.note = (
        f"No layer is beyond the tolerance alone, but the errors add up to "
        f"{drifted.error:.1e} at {drifted.layer.key!r}. This layer's is the largest."
    )


def _mark_hidden(rows: Mapping[Blob, Row]) -> None:
    """Give the blobs that were never compared the row that answers for them."""
    answers: dict[Layer, Row] = {}
    for row in rows.values():
        if row.status != "unchecked":
            for layer in row.covers:
                answers.setdefault(layer, row)
    for row in rows.values():
        answer = answers.get(row.layer)
        if row.status == "unchecked" and answer and not row.covers:
            if answer.status != "random":
                row.status, row.note = "indirect", f"with {answer.layer.key}"
            elif row.layer.is_random:
                row.status = "random"
            else:
                row.note = f"hidden by {answer.layer.key}"
        elif row.status == "random" and not row.layer.is_random:
            row.status, row.note = "unchecked", "after a random layer"

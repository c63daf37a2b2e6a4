"""The freest export that computes what the model computes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from torch import nn

from caffe2torch.commands.export.agreement import Original, Outputs, fresh
from caffe2torch.commands.export.axes import (
    Axis,
    Inputs,
    Sizes,
    candidate_axes,
    rare_sizes,
    resized,
    usual_sizes,
)
from caffe2torch.commands.export.tracing import Traced, trace
from caffe2torch.errors import ConversionError, dimensions

MOST_TRIES = 4  # sizes that the model refuses, before an assumption counts as its own


@dataclass(frozen=True)
class Checked:
    traced: Traced
    sizes: list[str]  # the inputs' shapes in each check
    notes: list[str]  # why an axis is fixed, though the model leaves it free


class _Disagrees(Exception):
    pass


def checked_export(
    model: nn.Module,
    original: Original,
    inputs: Inputs,
    metadata: Mapping[str, str],
    static: bool,
) -> Checked:
    """Frees every axis that the model does, then fewer, until the export is right."""
    runs = _Runs(original, inputs)
    axes = [] if static else _free_axes(runs)
    counts = [axis for axis in axes if not axis.is_side]
    sides = [axis for axis in axes if axis.is_side]
    first = usual_sizes(axes)[0]
    outputs = list(runs.at(first) or runs.declared())
    failure = ""
    for free in dict.fromkeys(map(tuple, (axes, counts, sides, []))):
        try:
            traced = trace(fresh(model), inputs, outputs, free, metadata)
            sizes = list(_check(traced, runs, list(filter(traced.frees, free))))
        except ConversionError:
            raise
        except Exception as error:  # noqa: BLE001, for the exporter raises any kind
            last = _cause(error)
            failure = failure or last
            continue
        fixed = [axis.name for axis in axes if not traced.frees(axis)]
        why = failure or "torch cannot trace the model with other sizes"
        notes = [f"Fixed in the file: {', '.join(fixed)}, since {why}."] * bool(fixed)
        return Checked(traced, sizes, notes)
    raise ConversionError(
        f"The model does not export to ONNX: {last}. Nothing was written. Convert it "
        "with --output to end before that layer; docs/exporting.md lists such layers."
    )


class _Runs:
    """The model's outputs by input size, each computed once."""

    def __init__(self, original: Original, inputs: Inputs) -> None:
        self.original, self.inputs = original, inputs
        self.known: dict[str, Outputs | None] = {}

    def at(self, sizes: Sizes) -> Outputs | None:
        inputs = resized(self.inputs, sizes)
        if (key := _shapes(inputs)) not in self.known:
            self.known[key] = self.original.attempt(inputs)
        return self.known[key]

    def declared(self) -> Outputs:
        try:
            return self.at({}) or self.original(self.inputs)
        except ConversionError:
            raise
        except Exception as error:  # noqa: BLE001, for it is the user's code
            raise ConversionError(
                f"The model fails on {_shapes(self.inputs)}: {_cause(error)}. "
                "Repair model.py, or give inputs that it takes with --inputs."
            ) from None


def _free_axes(runs: _Runs) -> list[Axis]:
    """Those along which the model takes a clearly different size."""
    axes = list(candidate_axes({name: x.shape for name, x in runs.inputs.items()}))
    sides = [axis for axis in axes if axis.is_side]
    free: list[Axis] = []
    for axis in axes:
        taken = {place for other in free for place in other.places}
        is_new = not axis.is_side and taken.isdisjoint(axis.places)
        if is_new and runs.at(usual_sizes([*free, axis])[1]) is not None:
            free.append(axis)
    if sides and runs.at(usual_sizes([*free, *sides])[1]) is not None:
        free += sides
    return free


def _check(traced: Traced, runs: _Runs, free: Sequence[Axis]) -> Iterator[str]:
    """Compare at the usual sizes, and wherever tracing assumed something untrue."""
    done = set()

    def compare(sizes: Sizes, may_refuse: bool = False) -> Iterator[str]:
        inputs, expected = resized(runs.inputs, sizes), runs.at(sizes)
        if expected is None or (shapes := _shapes(inputs)) in done:
            return
        done.add(shapes)
        try:
            found = traced(inputs)
        except Exception as error:  # noqa: BLE001, for onnxruntime's have no base
            if may_refuse:
                return
            raise _Disagrees(
                f"onnxruntime fails at {shapes}: {_cause(error)}"
            ) from None
        if objection := runs.original.objection(inputs, expected, found):
            raise _Disagrees(f"in onnxruntime at {shapes}, {objection}")
        yield shapes

    open_ones = dict.fromkeys(traced.assumptions, MOST_TRIES)
    usual = usual_sizes(free)
    for sizes in (*usual, *rare_sizes(free)):
        broken = traced.broken_by(sizes, runs.inputs, open_ones)
        if broken or sizes in usual:
            yield from compare(sizes, may_refuse=sizes not in usual)
            cost = 1 if runs.at(sizes) is None else MOST_TRIES
            left = ((x, n - cost * (x in broken)) for x, n in open_ones.items())
            open_ones = {x: n for x, n in left if n > 0}
    if not done:
        raise _Disagrees("the model takes none of the sizes that were tried")


def _shapes(inputs: Inputs) -> str:
    return " and ".join(dimensions(x.shape) for x in inputs.values()) or "no input"


def _cause(error: BaseException) -> str:
    """The first line of the innermost error, which names the operator."""
    while error.__cause__:
        error = error.__cause__
    return (
        (str(error).strip() or type(error).__name__).splitlines()[0][:300].rstrip(".")
    )

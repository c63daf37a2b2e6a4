"""A report as lines for the terminal."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from caffe2torch.commands.inspect.report import Inspection
from caffe2torch.commands.inspect.rows import MOST_STAGES
from caffe2torch.commands.tables import table_lines
from caffe2torch.errors import dimensions, listing, printable
from caffe2torch.formats.arrays import Shape

WIDEST_CELL = 60


def report_lines(report: Inspection, every_layer: bool) -> Iterator[str]:
    count = len(report.layers)
    yield (
        f"{printable(report.name)}, {report.phase} phase: {count} layers, "
        f"{report.parameters:,} parameters, {_rounded(report.multiply_adds)} "
        "MACs"
    )
    yield ""
    if every_layer or count <= MOST_STAGES:
        yield from _layer_table(report)
    else:
        yield from _stage_table(report)
        yield "Pass --layers to see every layer."
    if report.obstacles and any(
        row.tops and row.shape is None for row in report.layers
    ):
        yield "Shapes behind a fault are unknown (?), and the totals lack their share."
    yield ""
    yield from (printable(f"{label:9}{text}") for label, text in _facts(report))


def verdict_lines(report: Inspection) -> Iterator[str]:
    count = len(report.obstacles)
    if count:
        things = "One thing stands" if count == 1 else f"{count} things stand"
        yield f"{things} in the way of converting:"
    elif report.weights.file or not report.parameters:
        yield "Nothing stands in the way of converting."
    else:
        yield "Nothing stands in the way of converting, given its caffemodel."
    for obstacle in report.obstacles:
        yield "- " + textwrap.indent(obstacle.message, "  ").lstrip()


def _facts(report: Inspection) -> Iterator[tuple[str, str]]:
    for name, shape in report.inputs.items():
        assumed = ", assumed: see --input-shape" if name in report.assumed else ""
        yield "input", f"{name} ({_shape(shape)}){assumed}"
    for name, shape in report.outputs.items():
        yield "output", f"{name} ({_shape(shape)})"
    if spare := [row.name for row in report.layers if not row.needed]:
        yield "left out", f"{listing(spare)}, which no output needs"
    yield from zip_longest(["dialect"], report.evidence, fillvalue="")
    weights = report.weights
    yield "weights", weights.file or "no caffemodel was read"
    if weights.missing:
        yield "missing", listing(weights.missing)
    if weights.unused:
        yield "unused", f"the saved {listing(weights.unused)}"
    yield from (("warning", text) for text in report.warnings)


def _layer_table(report: Inspection) -> Iterator[str]:
    yield from _table(
        ("layer", "type", "output", "parameters", "MACs"),
        [
            (
                row.name,
                row.type,
                ", ".join(map(_shape, row.tops.values())),
                *_costs(row.parameters, row.multiply_adds),
            )
            for row in report.layers
        ],
    )


def _stage_table(report: Inspection) -> Iterator[str]:
    yield from _table(
        ("stage", "layers", "output", "parameters", "MACs"),
        [
            (
                stage.name,
                _mix(stage.types),
                _shape(stage.shape),
                *_costs(stage.parameters, stage.multiply_adds),
            )
            for stage in report.stages
        ],
    )


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    return table_lines([head, *rows], numbers=2, widest=WIDEST_CELL)


def _mix(types: dict[str, int]) -> str:
    counts = list(types.items())
    shown = ", ".join(f"{count} {kind}" for kind, count in counts[:2])
    rest = sum(count for _, count in counts[2:])
    return f"{shown}, {rest} more" if rest else shown


def _costs(parameters: int, multiply_adds: int) -> tuple[str, str]:
    return (
        f"{parameters:,}" if parameters else "",
        _rounded(multiply_adds) if multiply_adds else "",
    )


def _rounded(count: int) -> str:
    for unit, size in (("T", 1e12), ("G", 1e9), ("M", 1e6)):
        if count >= size:
            return f"{count / size:.2f} {unit}"
    return f"{count:,}"


def _shape(shape: Shape | None) -> str:
    return "?" if shape is None else dimensions(shape)

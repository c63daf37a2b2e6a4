"""A report in words and as data, the same for the terminal, the page and scripts."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from caffe2torch.commands.verify.compare.difference import Difference
from caffe2torch.commands.verify.report.findings import Report, Row
from caffe2torch.commands.verify.statistics import BLIND_SPOTS, LIMIT, Statistics
from caffe2torch.errors import dimensions, listing
from caffe2torch.net.layer import Layer

COLUMNS = ("layer", "type", "shape", "accumulated", "own", "result")
MOST_SUSPECTS = 4
_RESULTS = {
    "differs": "DIFFERS",
    "flip": "near tie",
    "after flip": "after a tie",
    "indirect": "checked",
}


def cells(row: Row) -> tuple[str, ...]:
    name = row.layer.key
    if len(row.layer.tops) > 1:
        name += f" > {row.blob.name}"
    result = _RESULTS.get(row.status, row.status)
    if row.note and row.status != "differs":
        result += f" {row.note}" if row.status == "indirect" else f": {row.note}"
    errors = ("-" if e is None else f"{e:.1e}" for e in (row.error, row.own_error))
    return name, row.layer.type, dimensions(row.shape), *errors, result


def setting(report: Report) -> str:
    precision = report.precision
    return (
        f"Compared with {report.compared_with}, in {precision.dtype} on "
        f"{precision.device}. Input: {report.input}."
    )


def headline(report: Report) -> str:
    if report.first_difference:
        culprit, *others = report.suspects
        company = ", ".join(map(_named, others[:MOST_SUSPECTS]))
        if len(others) > MOST_SUSPECTS:
            company += f" and {len(others) - MOST_SUSPECTS} more"
        company = company and f", checked together with {company}"
        return f"First difference: {_named(culprit)}{company}"
    if report.dead:
        return "Not verified: no layer differs, but a dead output proves nothing."
    if unchecked := _keys(report.having("unchecked")):
        return f"No layer differs, but these are unchecked: {listing(unchecked)}."
    own = max((row.own_error or 0 for row in report.having("agrees")), default=0)
    limit = f"within {report.precision.tolerance:.0e}"
    return f"Every layer agrees: the largest own error is {own:.1e}, {limit}."


def details(report: Report) -> Iterator[str]:
    if first := report.first_difference:
        if first.own:
            yield _evidence(first, first.own)
        if first.note:
            yield first.note
        if others := _keys(report.having("differs")[1:]):
            yield f"Also wrong in themselves: {listing(others)}."
    yield from report.notes
    for name, reason in report.dead.items():
        yield f"The output {name!r} {reason}."
    if report.verdict == "dead":
        yield "Try another image with --image, or an earlier blob with --output."
    if report.verdict == "incomplete":
        yield "Real Caffe can check them: see --caffe-python and --print-script."
    for status, text in (
        ("flip", "Rounding tipped a near tie, which is no fault, in"),
        ("rounding", "Rounding alone exceeds the tolerance in"),
        ("random", "Random, and so not compared:"),
    ):
        if keys := _keys(row for row in report.rows if row.status == status):
            yield f"{text} {listing(keys, 4)}."
    errors = [
        f"{row.error:.1e} in {row.blob.name!r}"
        + " (after a tie)" * ("flip" in row.status)
        for row in report.outputs
        if row.total
    ]
    if errors:
        yield f"Accumulated error: {', '.join(errors)}."
    if moved := [f"{x:.1e} in {name!r}" for name, x in report.tf32_errors.items()]:
        yield (
            f"TF32, PyTorch's default for convolutions, adds {', '.join(moved)}. "
            "`torch.backends.cudnn.allow_tf32 = False` turns it off, as it is above."
        )


def testimony(statistics: Statistics) -> Iterator[str]:
    """A headline, and its details. None of it is about parity."""
    count, misfit = statistics.images, statistics.first_misfit
    images = f"{count} images" if count > 1 else "the image"
    if misfit:
        yield f"The saved statistics do not fit {images}, from {misfit.layer!r} on."
        yield (
            f"Its input has {misfit.deviation_ratio:.3g} times the saved deviation, "
            f"and a mean that is {misfit.mean_error:.3g} deviations off."
        )
    else:
        largest = max(reading.distance for reading in statistics.readings)
        yield (
            f"The saved statistics fit {images}: the largest distance is "
            f"{largest:.1f}, within {LIMIT}."
        )
    if statistics.closer:
        recipe, distance = statistics.closer
        yield (
            f"The first norms {'fit' if misfit else 'are closer'} with {recipe.flags}: "
            f"a distance of {distance:.1f}, against {statistics.early_distance:.1f}."
        )
    elif misfit and statistics.early_distance > LIMIT:
        yield "No usual mean and scale fits. Check the dialect, and try other images."
    elif misfit:
        yield "The first norms fit, so check the dialect of that layer and before it."
    yield BLIND_SPOTS


def _evidence(row: Row, own: Difference) -> str:
    if own.position is None:
        caffe, torch = map(dimensions, own.shapes)
        return f"{row.blob.name!r} is {caffe} in Caffe, but {torch} in PyTorch."
    caffe_value, torch_value = own.values
    return (
        f"Own error {own.error:.1e}. At {list(own.position)} of {row.blob.name!r}, "
        f"Caffe has {caffe_value:.7g} and PyTorch {torch_value:.7g}."
    )


def _named(layer: Layer) -> str:
    return f"{layer.key} ({layer.type})"


def _keys(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(row.layer.key for row in rows))


def as_json(report: Report) -> dict[str, Any]:
    first = None
    if row := report.first_difference:
        own = row.own
        placed = own if own and own.position is not None else None
        first = {
            "layer": report.suspects[0].key,
            "type": report.suspects[0].type,
            "checked_with": [layer.key for layer in report.suspects[1:]],
            "blob": row.blob.name,
            "own_error": _number(row.own_error),
            "shapes": own and {"caffe": own.shapes[0], "pytorch": own.shapes[1]},
            "position": placed and placed.position,
            "caffe": placed and _number(placed.values[0]),
            "pytorch": placed and _number(placed.values[1]),
        }
    return {
        "verdict": report.verdict,
        "summary": [headline(report), *details(report)],
        "compared_with": report.compared_with,
        "input": report.input,
        "device": report.precision.device,
        "dtype": report.precision.dtype,
        "tolerance": report.precision.tolerance,
        "first_difference": first,
        "tf32_errors": {name: _number(x) for name, x in report.tf32_errors.items()},
        "statistics": report.statistics and _statistics_json(report.statistics),
        "dead_outputs": report.dead,
        "layers": [
            {
                "layer": row.layer.key,
                "type": row.layer.type,
                "blob": row.blob.name,
                "shape": row.shape,
                "error": _number(row.error),
                "own_error": _number(row.own_error),
                "status": row.status,
                "note": row.note,
            }
            for row in report.rows
        ],
    }


def _statistics_json(statistics: Statistics) -> dict[str, Any]:
    misfit, suggestion = statistics.first_misfit, None
    if statistics.closer:
        recipe, distance = statistics.closer
        suggestion = {"mean": recipe.mean, "scale": recipe.scale, "flags": recipe.flags}
        suggestion["distance"] = distance
    return {
        "fit": not misfit,
        "summary": list(testimony(statistics)),
        "images": statistics.images,
        "limit": LIMIT,
        "first_misfit": misfit and misfit.layer,
        "suggestion": suggestion,
        "layers": [
            {
                "layer": reading.layer,
                "distance": _number(reading.distance),
                "mean_error": _number(reading.mean_error),
                "deviation_ratio": _number(reading.deviation_ratio),
            }
            for reading in statistics.readings
        ],
    }


def _number(x: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so those become text."""
    return x if x is None or math.isfinite(x) else str(x)

"""A parity report as one HTML page, with no scripts and nothing to fetch."""

import base64
import html
import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from caffe2torch.commands.verify.compare.difference import Difference, gaps, is_map
from caffe2torch.commands.verify.report.findings import Report, Row
from caffe2torch.commands.verify.report.wording import (
    COLUMNS,
    cells,
    details,
    headline,
    setting,
    testimony,
)
from caffe2torch.commands.verify.statistics import LIMIT, Statistics
from caffe2torch.errors import dimensions, printable
from caffe2torch.formats.arrays import Array

WIDTH, HEIGHT, LEFT, MARGIN = 960, 230, 46, 12  # of the chart
LOWEST, HIGHEST = -9, 1  # powers of ten
MOST_PIXELS = 512  # along a heat map's side
MOST_OUTPUTS = 6
VALUES = ((24, 30, 72), (36, 104, 150), (70, 178, 150), (250, 236, 110))
GAPS = ((12, 12, 16), (150, 28, 50), (245, 130, 40), (255, 245, 200))
NOT_A_NUMBER = (200, 200, 205)


def page_text(report: Report) -> str:
    return "\n".join(_page(report))


def _safe(text: object) -> str:
    return html.escape(printable(text))


def _page(report: Report) -> Iterator[str]:
    style = Path(__file__).with_name("page.css").read_text("utf-8")
    yield '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">'
    yield '<meta name="viewport" content="width=device-width, initial-scale=1">'
    yield f"<title>{_safe(report.title)}: parity with Caffe</title>"
    yield f"<style>\n{style}</style>"
    yield f"<h1>{_safe(report.title)}</h1><p class=quiet>{_safe(setting(report))}</p>"
    yield f'<div class="verdict {report.verdict}"><b>{_safe(headline(report))}</b>'
    yield from (f"<p>{_safe(line)}</p>" for line in details(report))
    yield "</div><h2>Error by depth</h2>"
    yield from _chart(report)
    yield "<div class=maps>"
    first = report.first_difference
    if first and first.own:
        yield from _heat_maps("First wrong layer", first, first.own)
    worst_first = sorted(report.outputs, key=lambda row: -(row.error or 0))
    for row in worst_first[:MOST_OUTPUTS]:
        if row.total:
            yield from _heat_maps("Output", row, row.total)
    yield "</div>"
    if report.statistics:
        yield from _statistics(report.statistics)
    yield "<h2>Layers</h2><div class=scrolls><table><thead><tr>"
    yield "".join(f"<th>{name}</th>" for name in COLUMNS) + "</tr></thead><tbody>"
    for at, row in enumerate(report.rows):
        content = "".join(f"<td>{_safe(cell)}</td>" for cell in cells(row))
        yield f'<tr id="row{at}" class="{row.status}">{content}</tr>'
    yield "</tbody></table></div>\n</html>\n"


class _Axes(NamedTuple):
    """Of a chart with some `points`, whose values are drawn by powers of ten."""

    points: int
    lowest: int
    highest: int

    def x(self, at: int) -> float:
        return round(LEFT + (WIDTH - LEFT) * (at + 0.5) / self.points, 1)

    def y(self, value: float) -> float:
        power = min(max(math.log10(value or 1e-99), self.lowest), self.highest)
        share = (self.highest - power) / (self.highest - self.lowest)
        return round(MARGIN + (HEIGHT - 2 * MARGIN) * share, 1)

    def opening(self, title: str, marks: Iterable[str], limit: float) -> Iterator[str]:
        yield f'<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}">'
        for mark in marks:
            yield f'<path class="grid" d="M{LEFT} {self.y(float(mark))}H{WIDTH}"/>'
            yield f'<text x="{LEFT - 8}" y="{self.y(float(mark)) + 4}">{mark}</text>'
        yield f'<path class="limit" d="M{LEFT} {self.y(limit)}H{WIDTH}"/>'


def _statistics(statistics: Statistics) -> Iterator[str]:
    verdict, *lines = map(_safe, testimony(statistics))
    kind = "incomplete" if statistics.first_misfit else "agrees"
    yield f'<h2>Saved statistics</h2><div class="verdict {kind}"><b>{verdict}</b>'
    yield "".join(f"<p>{line}</p>" for line in lines) + "</div>"
    axes = _Axes(len(statistics.readings), -2, 1)
    yield from axes.opening("Distance by depth", ("0.01", "0.1", "1", "10"), LIMIT)
    for at, reading in enumerate(statistics.readings):
        yield (
            f'<circle class="{"misfit" * (reading.distance > LIMIT)}" r="3" '
            f'cx="{axes.x(at)}" cy="{axes.y(reading.distance)}"><title>'
            f"{_safe(reading.layer)}: {reading.distance:.2f}</title></circle>"
        )
    yield (
        "</svg><p class=quiet>From the first norm to the last: <span class=dot>&#9679; "
        "the distance of its input from its saved mean and variance</span>, "
        "<span class=dash>&#9476; limit</span>.</p>"
    )


def _chart(report: Report) -> Iterator[str]:
    axes = _Axes(len(report.rows), LOWEST, HIGHEST)
    marks = (f"{10**power:.0e}" for power in range(LOWEST + 1, HIGHEST, 2))
    yield from axes.opening("Error by depth", marks, report.precision.tolerance)
    x, y = axes.x, axes.y
    rows = list(enumerate(report.rows))
    points = (f"{x(at)},{y(row.total.error)}" for at, row in rows if row.total)
    yield f'<polyline points="{" ".join(points)}"/>'
    for at, row in rows:
        if row.own:
            radius = 5 if row.status == "differs" else 2.5
            yield (
                f'<a href="#row{at}"><circle class="{row.status}" cx="{x(at)}" '
                f'cy="{y(row.own.error)}" r="{radius}"><title>{_safe(row.layer.key)}: '
                f"{row.own.error:.1e}</title></circle></a>"
            )
    yield (
        "</svg><p class=quiet>From the first layer to the last, relative to each "
        "blob's largest magnitude: <span class=line>&#9473; accumulated</span>, "
        "<span class=dot>&#9679; own</span> (fed Caffe's input), "
        "<span class=dash>&#9476; tolerance</span>.</p>"
    )


def _heat_maps(title: str, row: Row, difference: Difference) -> Iterator[str]:
    if difference.planes is None:
        return
    expected, found = difference.planes
    low, high = _span(expected)
    where = ""
    if difference.position and is_map(difference.shapes[0]):
        where = f" at {list(difference.position[:-2])}"
    yield f"<section><h2>{title}: {_safe(row.blob.name)}{where}</h2><div>"
    for name, plane, shape in zip(
        ("Caffe", "PyTorch"), difference.planes, difference.shapes, strict=True
    ):
        span = "{:.3g} to {:.3g}".format(*_span(plane))
        span = span if np.isfinite(plane).any() else "not finite"
        caption = span if difference.position is not None else dimensions(shape)
        yield _figure(plane, low, high, VALUES, name, caption)
    if difference.position is not None:
        sizes = gaps(expected, found)
        caption = f"up to {sizes.max():.2g}"
        yield _figure(sizes, 0, _span(sizes)[1], GAPS, "Difference", caption)
    yield "</div></section>"


def _span(x: Array) -> tuple[float, float]:
    finite = x[np.isfinite(x)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0, 0)


def _figure(
    plane: Array,
    low: float,
    high: float,
    colours: tuple[tuple[int, int, int], ...],
    name: str,
    caption: str,
) -> str:
    # The largest of each patch, so that one wrong pixel stays visible.
    for axis, size in enumerate(plane.shape):
        starts = np.arange(0, size, math.ceil(size / MOST_PIXELS))
        plane = np.maximum.reduceat(plane, starts, axis)
    shares = (plane.astype(float) - low) / ((high - low) or 1)
    marks = np.linspace(0, 1, len(colours))
    pixels = np.dstack([np.interp(shares, marks, c) for c in np.transpose(colours)])
    pixels[np.isnan(plane)] = NOT_A_NUMBER
    buffer = io.BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(buffer, "PNG")
    data = base64.b64encode(buffer.getvalue()).decode()
    return (
        f'<figure><img alt="{name}" src="data:image/png;base64,{data}">'
        f"<figcaption><b>{name}</b><br>{caption}</figcaption></figure>"
    )

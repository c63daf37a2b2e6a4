"""A parity report, for the terminal. `click.echo` drops the colours in a pipe."""

import click

from caffe2torch.commands.tables import table_lines
from caffe2torch.commands.verify.report.findings import Report
from caffe2torch.commands.verify.report.wording import (
    COLUMNS,
    cells,
    details,
    headline,
    setting,
    testimony,
)
from caffe2torch.commands.verify.statistics import Statistics
from caffe2torch.errors import printable

_COLOURS = {"differs": "red", "dead": "red", "follows": "yellow", "flip": "cyan"}
_COLOURS.update(unchecked="yellow", incomplete="yellow")


def report_text(report: Report) -> str:
    header, *lines = table_lines([COLUMNS, *map(cells, report.rows)])
    verdict = printable(headline(report))
    return "\n".join(
        [
            click.style(header, bold=True),
            *(
                click.style(line, _COLOURS.get(row.status))
                for line, row in zip(lines, report.rows, strict=True)
            ),
            "",
            printable(setting(report)),
            click.style(verdict, _COLOURS.get(report.verdict, "green"), bold=True),
            *(f"  {printable(line).rstrip()}" for line in details(report)),
            *(_statistics_lines(report.statistics) if report.statistics else ()),
        ]
    )


def _statistics_lines(statistics: Statistics) -> list[str]:
    verdict, *lines = map(printable, testimony(statistics))
    colour = "yellow" if statistics.first_misfit else "green"
    return ["", click.style(verdict, colour, bold=True), *(f"  {x}" for x in lines)]

"""A parity report, for the terminal. `click.echo` drops the colours in a pipe."""

import click

from caffe2torch.errors import printable
from caffe2torch.verify.findings import Report
from caffe2torch.verify.wording import COLUMNS, cells, details, headline, setting

_COLOURS = {"differs": "red", "dead": "red", "follows": "yellow", "flip": "cyan"}
_COLOURS.update(unchecked="yellow", incomplete="yellow")


def report_text(report: Report) -> str:
    table = [COLUMNS, *(tuple(map(printable, cells(row))) for row in report.rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    header, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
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
        ]
    )

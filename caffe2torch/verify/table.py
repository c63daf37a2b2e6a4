"""A parity report, for the terminal."""

from rich.console import Console
from rich.table import Table

from caffe2torch.errors import dimensions, printable
from caffe2torch.verify.parity import TOLERANCE, Report


def print_report(report: Report) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000
    table = Table("layer", "type", "shape", "error", box=None, pad_edge=False)
    for row in report.rows:
        error = "checked with the next" if row.error is None else f"{row.error:.1e}"
        cells = (row.layer.key, row.layer.type, dimensions(row.shape), error)
        table.add_row(*map(printable, cells), style="red" if row.differs else None)
    console.print(table)
    console.print(f"\nCompared with {report.compared_with}.")
    if first := report.first_difference:
        verdict = f"First difference: {first.layer.key} ({first.layer.type})"
        console.print(
            printable(f"{verdict}, error {first.error:.1e}"), style="bold red"
        )
    else:
        worst = max(row.error or 0 for row in report.rows)
        verdict = f"Every layer agrees: the largest error is {worst:.1e}"
        console.print(f"{verdict}, within {TOLERANCE:.0e}.", style="bold green")

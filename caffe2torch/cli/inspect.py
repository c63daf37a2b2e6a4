"""`caffe2torch inspect`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from caffe2torch.cli.common import net_parameters
from caffe2torch.options import Options


@click.command()
@net_parameters
@click.option("--layers", is_flag=True, help="List every layer, however many.")
@click.option("--json", "as_json", is_flag=True, help="Print everything as JSON.")
def inspect(
    prototxt: Path, weights: Path | None, layers: bool, as_json: bool, **options: Any
) -> None:
    """Show a net's layers and dialect, and what stands in the way of converting it.

    \b
    Example:
      caffe2torch inspect pspnet.prototxt weights.caffemodel
    """
    from caffe2torch.commands.inspect.report import inspect_net
    from caffe2torch.commands.inspect.text import report_lines, verdict_lines

    report = inspect_net(prototxt, weights, Options(**options))
    if as_json:
        click.echo(json.dumps(asdict(report), indent=1))
        return
    click.echo("\n".join(report_lines(report, layers)) + "\n")
    verdict, *obstacles = verdict_lines(report)
    click.secho(verdict, fg="green" if report.converts else "red", bold=True)
    for obstacle in obstacles:
        click.echo(obstacle)

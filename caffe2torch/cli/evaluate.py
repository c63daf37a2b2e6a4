"""`caffe2torch evaluate`."""

import sys
from pathlib import Path
from typing import Any

import click

from caffe2torch.cli.common import PATH
from caffe2torch.cli.image_flags import foreground_option
from caffe2torch.errors import ConversionError


@click.command()
@click.argument("folders", metavar="MAPS...", type=PATH, nargs=-1, required=True)
@click.option(
    "--masks",
    metavar="DIR",
    type=PATH,
    required=True,
    help="The ground truth, under the maps' names.",
)
@foreground_option
@click.option(
    "--as",
    "taken_as",
    type=click.Choice(["map", "classes"]),
    help="What the maps hold: gray levels or class numbers.  [default: as they look]",
)
@click.option(
    "--first-class",
    metavar="N",
    type=click.IntRange(0, 255),
    default=0,
    help="Classes below this are not scored: 1 for ADE20K.",
)
@click.option("--resize", is_flag=True, help="Bring each map to its mask's size.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with the curves.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option(
    "--plot",
    metavar="FILE",
    type=PATH,
    help="Also draw the precision-recall and F curves, as PNG, SVG or PDF.",
)
@click.option("--force", is_flag=True, help="Let the plot replace a file of yours.")
def evaluate(
    folders: tuple[Path, ...],
    masks: Path,
    as_json: bool,
    as_csv: bool,
    plot: Path | None,
    force: bool,
    **reading: Any,
) -> None:
    """Score folders of saliency maps or class maps, in one table.

    \b
    Example:
      caffe2torch evaluate srm-maps dss-maps --masks truth --plot curves.png
    """
    if as_json and as_csv:
        raise click.UsageError("Give --json or --csv, not both.")
    from caffe2torch.commands import figures
    from caffe2torch.commands.evaluate import table
    from caffe2torch.commands.evaluate.folders import compare
    from caffe2torch.commands.evaluate.plot import SIZE, draw_curves
    from caffe2torch.commands.progress import Progress
    from caffe2torch.formats.writing import own_file

    folders = tuple(dict.fromkeys(folders))
    comparison = compare(folders, masks, **reading)
    if plot:
        if comparison.has_classes:
            raise ConversionError("Class maps have no curves. Leave out --plot.")
        format, figure = figures.format_of(plot), figures.new_figure(*SIZE)
        file = own_file(plot, "evaluate", force, comparison.files)
    with Progress(len(comparison.masks), stream=sys.stderr) as progress:
        for done, totals in enumerate(comparison.running_totals(), 1):
            results = dict(zip(map(str, folders), totals, strict=True))
            progress.show(done)
    form = table.as_json if as_json else table.as_csv if as_csv else table.as_text
    click.echo(form(results))
    if plot:
        draw_curves(figure, results)
        file.write(figures.figure_bytes(figure, format))

"""`caffe2torch convert`."""

import atexit
import gc
from pathlib import Path
from typing import Any

import click

from caffe2torch.cli.common import PATH, net_parameters
from caffe2torch.cli.image_flags import pixel_options, size_option


@click.command()
@net_parameters
@pixel_options
@size_option
@click.option(
    "-o", "folder", type=PATH, help="The folder to write.  [default: PROTOTXT's stem]"
)
@click.option(
    "--solver", type=PATH, help="Also write this solver.prototxt as solver.py."
)
@click.option("--force", is_flag=True, help="Also replace files that were edited.")
def convert(
    prototxt: Path,
    weights: Path | None,
    folder: Path | None,
    solver: Path | None,
    force: bool,
    **options: Any,
) -> None:
    """Write a stand-alone PyTorch model, with its weights and losses.

    \b
    Example:
      caffe2torch convert pspnet.prototxt weights.caffemodel -o pspnet

    --solver, --aux-from and --loss make train the default phase.
    """
    from caffe2torch.api import write_model
    from caffe2torch.cli.summary import summary

    atexit.register(gc.freeze)  # the last collection would take a tenth of the time
    folder = folder or Path(prototxt.stem)
    conversion = write_model(prototxt, weights, folder, force, solver, **options)
    click.echo(summary(conversion, folder))
    if conversion.objective:
        click.echo("\nThe total of Criterion, in losses.py, is the sum of:")
        click.echo("\n".join(f"  {line}" for line in conversion.objective.describe()))
    elif conversion.options.wants_criterion:
        click.echo(
            "\nThere is no Criterion: the net has no loss, and nothing shows that an "
            "output holds logits.\nIf one does, pass --as map, classes or scores."
        )

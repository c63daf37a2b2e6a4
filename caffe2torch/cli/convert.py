"""`caffe2torch convert`."""

from pathlib import Path
from typing import Any

import click

from caffe2torch.cli.common import PATH, net_parameters
from caffe2torch.cli.picture_flags import pixel_options, size_option
from caffe2torch.options import Options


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
    from caffe2torch.cli.summary import summary
    from caffe2torch.emit.output import write_conversion
    from caffe2torch.pipeline import prepare
    from caffe2torch.training.solver_spec import with_solver

    source = click.get_current_context().get_parameter_source("phase")
    trains = solver or options["aux_from"] or options["losses"]
    if trains and source == click.core.ParameterSource.DEFAULT:
        options["phase"] = "train"
    spec, chosen = with_solver(solver, Options(**options))
    folder = folder or Path(prototxt.stem)
    conversion = prepare(prototxt, weights, chosen)
    write_conversion(conversion, folder, force, spec)
    click.echo(summary(conversion, folder))
    if conversion.objective:
        click.echo("\nThe total of Criterion, in losses.py, is the sum of:")
        click.echo("\n".join(f"  {line}" for line in conversion.objective.describe()))

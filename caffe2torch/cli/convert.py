"""`caffe2torch convert`."""

from pathlib import Path
from typing import Any

import click

from caffe2torch.cli.common import PATH, net_parameters
from caffe2torch.options import Options


@click.command()
@net_parameters
@click.option(
    "-o", "folder", type=PATH, help="The folder to write.  [default: PROTOTXT's stem]"
)
@click.option("--force", is_flag=True, help="Also replace files that were edited.")
def convert(
    prototxt: Path,
    weights: Path | None,
    folder: Path | None,
    force: bool,
    **options: Any,
) -> None:
    """Write a stand-alone PyTorch model, with its weights and losses.

    \b
    Example:
      caffe2torch convert pspnet.prototxt weights.caffemodel -o pspnet
    """
    from caffe2torch.cli.summary import summary
    from caffe2torch.emit.output import write_conversion
    from caffe2torch.pipeline import prepare

    folder = folder or Path(prototxt.stem)
    conversion = prepare(prototxt, weights, Options(**options))
    write_conversion(conversion, folder, force)
    click.echo(summary(conversion, folder))

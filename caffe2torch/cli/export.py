"""`caffe2torch export`."""

from pathlib import Path
from typing import Any

import click

from caffe2torch.cli.common import PATH
from caffe2torch.errors import printable


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@click.argument("file", type=PATH)
@click.option(
    "--optimize",
    is_flag=True,
    help="For ONNX, apply the exact rewrites that suit any runtime.",
)
@click.option(
    "--static", is_flag=True, help="For ONNX, fix every size. It is also much quicker."
)
@click.option(
    "--inputs",
    metavar="FILE.npz",
    type=PATH,
    help="For ONNX, arrays by blob name to check on, in place of seeded ones.",
)
@click.option(
    "--plugin",
    "plugins",
    metavar="FILE",
    type=PATH,
    multiple=True,
    help="A plug-in that DIR was converted with. Repeatable.",
)
@click.option("--force", is_flag=True, help="Replace a file that export did not write.")
def export(folder: Path, file: Path, **arguments: Any) -> None:
    """Write a converted model as FILE.onnx, or its weights as FILE.caffemodel.

    ONNX is written only if onnxruntime computes from it what the model does.

    \b
    Examples:
      caffe2torch export pspnet pspnet.onnx --optimize
      caffe2torch export tuned tuned.caffemodel
    """
    from caffe2torch.commands.export.exporting import write_export
    from caffe2torch.commands.export.request import Request

    lines = write_export(folder, file, Request(**arguments))
    click.echo("\n  ".join(map(printable, [f"Wrote {file}", *lines])))

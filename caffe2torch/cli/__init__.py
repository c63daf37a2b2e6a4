"""The command line: one file a command. Each imports what it needs when it runs."""

from typing import Any

import click

from caffe2torch.cli.convert import convert
from caffe2torch.cli.evaluate import evaluate
from caffe2torch.cli.export import export
from caffe2torch.cli.inspect import inspect
from caffe2torch.cli.python import python
from caffe2torch.cli.run import run
from caffe2torch.cli.train import train
from caffe2torch.cli.verify import verify
from caffe2torch.errors import ConversionError


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConversionError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Group,
    commands=[convert, evaluate, export, inspect, python, run, train, verify],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="caffe2torch")
def main() -> None:
    """Convert Caffe models to PyTorch: exactly, or not at all.

    \b
    Example:
      caffe2torch convert pspnet.prototxt weights.caffemodel
    """

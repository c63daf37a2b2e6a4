"""The command line: one file a command. Each imports what it needs when it runs."""

import io
import sys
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
from caffe2torch.errors import ConversionError, printable


class _Group(click.Group):
    def main(self, *args: Any, **options: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):  # its encoding may lack a letter
                stream.reconfigure(errors="backslashreplace")
        try:
            return super().main(*args, **options)
        except OSError as error:  # such as a full device as the standard output
            where = f"{printable(error.filename)}: " if error.filename else ""
            cause = where + printable(error.strerror or error)
        except MemoryError:
            cause = "Out of memory"
        sys.stdout = io.StringIO()  # or Python would try to flush it again, and fail
        sys.exit(f"Error: {cause}.")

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

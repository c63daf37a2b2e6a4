"""The command line: one file a command. Each imports what it needs when it runs."""

from importlib import import_module
from pathlib import Path
from typing import Any

import click

from caffe2torch.errors import ConversionError


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ConversionError as error:
            raise click.ClickException(str(error)) from None


def _commands() -> list[click.Command]:
    """The command of each file that defines one, which is named as its file.

    The other files may be slow to import, so they are only read.
    """
    return [
        getattr(import_module(f"{__name__}.{path.stem}"), path.stem)
        for path in sorted(Path(__file__).parent.glob("*.py"))
        if "\n@click.command(" in path.read_text("utf-8")
    ]


@click.group(
    cls=_Group,
    commands=_commands(),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="caffe2torch")
def main() -> None:
    """Convert Caffe models to PyTorch: exactly, or not at all.

    \b
    Example:
      caffe2torch convert pspnet.prototxt weights.caffemodel
    """

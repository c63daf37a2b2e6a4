"""`caffe2torch python`."""

import io
import sys
from pathlib import Path

import click

from caffe2torch.commands.process import tune_process


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "kind", flag_value="module", help="SCRIPT names a module.")
@click.option("-c", "kind", flag_value="command", help="SCRIPT is Python code.")
@click.option("-u", "unbuffered", is_flag=True, help="Write each line out at once.")
@click.option("--dialect", metavar="NAME", help="The fork that its nets were made for.")
@click.option(
    "--plugin",
    "plugins",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="A Python file that adds layer types. Repeatable.",
)
@click.option(
    "--python-layers",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    multiple=True,
    help="A folder from which a prototxt's Python layers may be imported. Repeatable.",
)
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def python(
    kind: str | None,
    unbuffered: bool,
    dialect: str | None,
    plugins: tuple[Path, ...],
    python_layers: tuple[Path, ...],
    script: str,
    arguments: tuple[str, ...],
) -> None:
    """Run a pycaffe or cv2.dnn script as it is.

    It behaves as `python` does, but `import caffe` needs no Caffe, and cv2.dnn opens
    Caffe's files in any OpenCV. All that follows SCRIPT goes to the script.

    \b
    Example:
      caffe2torch python demo.py --its --own --arguments
    """
    tune_process()
    if unbuffered and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    from caffe2torch.compat import install
    from caffe2torch.compat.scripts import run_as_main

    install(dialect=dialect, plugins=plugins, python_layers=python_layers)
    if kind == "module":
        run_as_main("module", script, arguments)
    else:
        run_as_main("command" if kind == "command" else "script", script, arguments)

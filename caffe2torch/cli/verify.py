"""`caffe2torch verify`."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from caffe2torch.cli.common import PATH, net_parameters
from caffe2torch.cli.image_flags import pixel_options
from caffe2torch.commands.process import tune_process
from caffe2torch.formats.writing import OwnFile, own_file

DTYPES = ("float32", "float64", "tf32", "float16", "bfloat16")


def _print_script(context: click.Context, _: object, asked: bool) -> None:
    if asked:
        script = files("caffe2torch.commands.verify.oracles") / "dump_blobs.py"
        click.echo(script.read_text("utf-8"), nl=False)
        context.exit()


@click.command()
@net_parameters
@click.option(
    "--model",
    "folder",
    type=PATH,
    metavar="DIR",
    help="Run and check this folder's model.py, not a fresh conversion.",
)
@click.option(
    "--image",
    "images",
    type=PATH,
    multiple=True,
    help="Images or a folder, to hold against the norms' saved statistics. The first "
    "also replaces the seeded input.",
)
@pixel_options
@click.option(
    "--against", type=PATH, metavar="NPZ", help="Compare with blobs saved from Caffe."
)
@click.option(
    "--caffe-python",
    metavar="PYTHON",
    help="Compare with the Caffe that this Python imports.",
)
@click.option("--caffe-gpu", is_flag=True, help="Run that Caffe in its GPU mode.")
@click.option(
    "--print-script",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_script,
    help="Print the script that saves blobs for --against, and exit.",
)
@click.option("--device", default="cpu", show_default=True, help="Such as cuda:0.")
@click.option(
    "--dtype",
    type=click.Choice(DTYPES),
    default=DTYPES[0],
    show_default=True,
    help="The model's precision.",
)
@click.option("--json", "as_data", is_flag=True, help="Print JSON, for scripts.")
@click.option(
    "--report",
    "page",
    type=click.Path(path_type=Path, dir_okay=False),
    metavar="HTML",
    help="Also write a page with a chart and heat maps.",
)
@click.option("--force", is_flag=True, help="Let the report replace a file of yours.")
def verify(
    prototxt: Path,
    weights: Path | None,
    folder: Path | None,
    images: tuple[Path, ...],
    against: Path | None,
    caffe_python: str | None,
    caffe_gpu: bool,
    device: str,
    dtype: str,
    as_data: bool,
    page: Path | None,
    force: bool,
    **options: Any,
) -> None:
    """Compare the converted model with Caffe, layer by layer.

    The oracle is a built-in NumPy reference, unless --against or --caffe-python gives
    another. The exit status is 1 if a layer differs or an output is dead.

    \b
    Examples:
      caffe2torch verify pspnet.prototxt weights.caffemodel
      caffe2torch verify pspnet.prototxt weights.caffemodel --model pspnet \\
          --image street.jpg --report parity.html
    """
    if against and (images or caffe_python):
        raise click.UsageError(
            "--against brings its own input and values, so it goes with neither "
            "--image nor --caffe-python."
        )
    if caffe_gpu and not caffe_python:
        raise click.UsageError("--caffe-gpu needs --caffe-python.")
    inputs = (
        prototxt,
        weights,
        *images,
        against,
        options["mean_file"],
        *options["plugins"],
    )
    page_file = _page_file(page, force, inputs) if page else None
    tune_process()
    from caffe2torch.commands.verify.parity import check_parity
    from caffe2torch.commands.verify.report.page import page_text
    from caffe2torch.commands.verify.report.table import report_text
    from caffe2torch.commands.verify.report.wording import as_json
    from caffe2torch.commands.verify.subject import options_for
    from caffe2torch.compiler.pipeline import prepare

    source = click.get_current_context().get_parameter_source
    given = {k: v for k, v in options.items() if source(k) != ParameterSource.DEFAULT}
    conversion = prepare(prototxt, weights, options_for(folder, given))
    report = check_parity(
        conversion,
        folder,
        images=images,
        against=against,
        caffe_python=caffe_python,
        caffe_gpu=caffe_gpu,
        device=device,
        dtype=dtype,
    )
    click.echo(
        json.dumps(as_json(report), indent=1) if as_data else report_text(report)
    )
    if page_file:
        page_file.write(page_text(report).encode())
    if report.failed:
        raise SystemExit(1)


def _page_file(page: Path, force: bool, inputs: tuple[Path | None, ...]) -> OwnFile:
    if not page.parent.is_dir():
        raise click.BadParameter("its folder does not exist.", param_hint="--report")
    return own_file(page, "verify", force, inputs)

"""`caffe2torch run`."""

from typing import Any

import click

from caffe2torch.cli.common import PATH, as_option
from caffe2torch.cli.image_flags import (
    foreground_option,
    numbers,
    pixel_options,
    size_option,
)
from caffe2torch.commands.run.request import Request

MOST_SCALE = 4


def _scales(context: object, parameter: object, text: str) -> list[float]:
    scales = numbers(context, parameter, text) or []
    if not all(0 < scale <= MOST_SCALE for scale in scales):
        raise click.BadParameter(f"each must be above 0, and at most {MOST_SCALE}")
    return scales


@click.command()
@click.argument("folder", metavar="DIR", type=PATH)
@click.argument("images", type=PATH, nargs=-1, required=True)
@click.option("-o", "out", metavar="OUT", type=PATH, help="The folder for the results.")
@pixel_options
@size_option
@click.option(
    "--scales",
    metavar="A,B,...",
    default="1",
    callback=_scales,
    help="For sliding windows, average over these scales.",
)
@click.option(
    "--output",
    "outputs",
    metavar="BLOB",
    multiple=True,
    help="The output to show. Repeat it to average maps.",
)
@as_option
@click.option("--every-input", is_flag=True, help="Give each input the same image.")
@click.option("--overlay", is_flag=True, help="Also draw the result on the image.")
@click.option("--raw", is_flag=True, help="Also save the arrays, as STEM.npz.")
@click.option(
    "--masks", metavar="DIR", type=PATH, help="Score against masks of the same stems."
)
@foreground_option
@click.option(
    "--first-class",
    metavar="N",
    type=click.IntRange(0, 255),
    default=0,
    help="The number of the net's first class: 1 for ADE20K.",
)
@click.option("--labels", type=PATH, help="Class names: one a line, or a label map.")
@click.option("--min-score", type=float, help="Leave out boxes with a lower score.")
@click.option(
    "--batch-size",
    metavar="N",
    type=click.IntRange(1),
    help="Inputs to a batch.  [default: by their size]",
)
@click.option(
    "--device", help="Such as cuda:1 or mps.  [default: cuda if there is one]"
)
@click.option("--force", is_flag=True, help="Let the results replace files of yours.")
def run(**arguments: Any) -> None:
    """Run a converted model on images, folders of them, or list files.

    Each image gives STEM.png at its own size, or a detector's boxes as STEM.json, or
    a classifier's top five. The exit status is 1 if any image failed.

    \b
    Examples:
      caffe2torch run srm photos -o maps --preset srm --masks truth
      caffe2torch run ssd street.jpg -o boxes --mean 104,117,123 --overlay
      torchrun --nproc-per-node 4 -m caffe2torch run pspnet val -o maps
    """
    request = Request(**arguments)
    from caffe2torch.commands.run.session import run_images

    if not run_images(request):
        raise SystemExit(1)

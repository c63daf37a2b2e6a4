"""`caffe2torch verify`."""

from pathlib import Path
from typing import Any

import click

from caffe2torch.cli.common import PATH, net_parameters
from caffe2torch.options import Options


@click.command()
@net_parameters
@click.option(
    "--model", "folder", type=PATH, help="Check this folder, not a fresh conversion."
)
def verify(
    prototxt: Path, weights: Path | None, folder: Path | None, **options: Any
) -> None:
    """Compare the converted model with Caffe's formulas, layer by layer.

    \b
    Example:
      caffe2torch verify pspnet.prototxt weights.caffemodel
    """
    from caffe2torch.pipeline import prepare

    conversion = prepare(prototxt, weights, Options(**options))
    from caffe2torch.verify.parity import check_parity
    from caffe2torch.verify.table import print_report

    report = check_parity(conversion, folder)
    print_report(report)
    if report.first_difference:
        raise SystemExit(1)

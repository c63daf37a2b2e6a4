"""`caffe2torch train`."""

from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from caffe2torch.cli.common import PATH, training_options
from caffe2torch.cli.image_flags import pixel_options
from caffe2torch.options import Options

_COUNT = click.IntRange(min=1)
_INTERRUPTED = 130


def _paths(_: object, __: object, texts: tuple[str, ...]) -> dict[str, str]:
    rules = {old: new for old, _, new in (text.partition("=") for text in texts)}
    if not all(old and new for old, new in rules.items()):
        raise click.BadParameter("it takes the form /their/folder=/your/folder")
    return rules


@click.command()
@click.argument("solver", type=PATH)
@click.option("--weights", type=PATH, help="A caffemodel to start from.")
@click.option(
    "-o",
    "folder",
    type=PATH,
    help="The folder for snapshots and the log.  [default: snapshot_prefix's name]",
)
@click.option("--resume", is_flag=True, help="Go on from its latest snapshot, if any.")
@click.option("--snapshot", type=PATH, help="Go on from this snapshot.")
@click.option(
    "--path",
    "paths",
    metavar="OLD=NEW",
    multiple=True,
    callback=_paths,
    help="Replace the start of the paths in the prototxts and lists. Repeatable.",
)
@click.option("--images", type=PATH, help="Train on this folder of images.")
@click.option("--masks", type=PATH, help="Their masks, under the same names.")
@click.option("--test-images", type=PATH, help="Test on this folder of images.")
@click.option("--test-masks", type=PATH, help="Their masks.")
@pixel_options
@click.option("--mirror", is_flag=True, help="Mirror half of them at random.")
@click.option(
    "--batch-size", type=_COUNT, help="For each process, in place of the net's."
)
@click.option("--max-iter", type=_COUNT, help="In place of the solver's.")
@click.option("--seed", type=click.IntRange(min=0), help="In place of random_seed.")
@click.option("--device", metavar="cpu|cuda[:N]", help="In place of solver_mode.")
@click.option(
    "--workers",
    type=_COUNT,
    default=2,
    show_default=True,
    help="Threads that read data.",
)
@training_options
def train(solver: Path, **given: Any) -> None:
    """Train or fine-tune the net that a solver.prototxt names, as Caffe would.

    \b
    Examples:
      caffe2torch train solver.prototxt --weights srm.caffemodel
      torchrun --nproc-per-node 2 -m caffe2torch train solver.prototxt
    """
    from caffe2torch.commands.train.job import plan_job
    from caffe2torch.commands.train.loop import run_job
    from caffe2torch.commands.train.settings import Settings

    names = given.keys() & {one.name for one in fields(Settings)}
    settings = Settings(**{name: given.pop(name) for name in names})
    if not run_job(plan_job(solver, Options.for_solver(**given), settings)):
        raise SystemExit(_INTERRUPTED)

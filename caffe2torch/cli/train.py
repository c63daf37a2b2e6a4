"""`caffe2torch train`."""

from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from caffe2torch.cli.common import PATH, training_options
from caffe2torch.cli.image_flags import foreground_option, pixel_options, size_option
from caffe2torch.commands.train.paths import Paths
from caffe2torch.commands.train.settings import (
    AUGMENTATIONS,
    OPTIMIZERS,
    SCHEDULES,
    Recipe,
    Settings,
)
from caffe2torch.errors import ConversionError
from caffe2torch.options import Options

_COUNT = click.IntRange(min=1)
_INTERRUPTED = 130


def _paths(_: object, __: object, texts: tuple[str, ...]) -> Paths:
    rules = {old: new for old, _, new in (text.partition("=") for text in texts)}
    if not all(old and new for old, new in rules.items()):
        raise click.BadParameter("it takes the form /their/folder=/your/folder")
    return Paths(rules)


def _augmentations(_: object, __: object, text: str) -> tuple[str, ...]:
    names = text.replace("color", "colour").split(",")
    return tuple(name.strip() for name in names if name != "none")


@click.command()
@click.argument("source", metavar="FOLDER|SOLVER", type=PATH)
@click.option("--images", type=PATH, help="Train on this folder of images.")
@click.option("--masks", type=PATH, help="Their masks, under the same names.")
@click.option("--test-images", type=PATH, help="Score the model on these as it learns.")
@click.option("--test-masks", type=PATH, help="Their masks.")
@foreground_option
@click.option(
    "-o",
    "folder",
    type=PATH,
    help="The folder for snapshots, the log and the plot.  [default: FOLDER_tuned, "
    "or snapshot_prefix's name]",
)
@click.option("--force", is_flag=True, help="Replace files there that are your own.")
@click.option("--resume", is_flag=True, help="Go on from its latest snapshot, if any.")
@click.option("--snapshot", type=PATH, help="Go on from this snapshot or solverstate.")
@click.option(
    "--batch-size", type=_COUNT, help="For each process.  [default: 4, or the net's]"
)
@click.option("--max-iter", type=_COUNT, help="In place of --epochs or the solver's.")
@click.option("--test-interval", type=_COUNT, help="Iterations between tests.")
@click.option("--snapshot-interval", type=_COUNT, help="Iterations between snapshots.")
@click.option(
    "--seed", type=click.IntRange(min=0), help="In place of random_seed or 0."
)
@click.option("--device", help="Such as cpu, cuda:1 or mps; in place of solver_mode.")
@click.option(
    "--workers",
    type=_COUNT,
    default=Settings.workers,
    show_default=True,
    help="Threads that read data.",
)
@click.option(
    "--epochs",
    type=_COUNT,
    default=Recipe.epochs,
    show_default=True,
    help="FOLDER: passes over the images.",
)
@click.option(
    "--optimizer",
    type=click.Choice(OPTIMIZERS),
    default=Recipe.optimizer,
    show_default=True,
    help="FOLDER: the update rule.",
)
@click.option(
    "--learning-rate",
    type=click.FloatRange(min=0, min_open=True),
    help="FOLDER: the highest rate.  [default: fitted to the net]",
)
@click.option(
    "--weight-decay",
    type=float,
    help="FOLDER: of the filters.  [default: 0.01, or 0.0001 for sgd]",
)
@click.option(
    "--schedule",
    type=click.Choice(SCHEDULES),
    default=Recipe.schedule,
    show_default=True,
    help="FOLDER: how the rate falls.",
)
@click.option(
    "--warmup",
    type=click.FloatRange(0, 1),
    default=Recipe.warmup,
    show_default=True,
    help="FOLDER: the share of the run in which the rate rises.",
)
@click.option(
    "--augment",
    metavar="NAMES|none",
    default=",".join(AUGMENTATIONS),
    show_default=True,
    callback=_augmentations,
    help="FOLDER: how the images are varied.",
)
@click.option(
    "--first-class",
    type=click.IntRange(min=0),
    default=0,
    help="FOLDER: the masks' number for the net's first class. Lower ones are ignored.",
)
@click.option(
    "--weights", type=PATH, help="SOLVER: a caffemodel or a folder to start from."
)
@click.option(
    "--path",
    "paths",
    metavar="OLD=NEW",
    multiple=True,
    callback=_paths,
    help="SOLVER: replace the start of the paths in prototxts and lists. Repeatable.",
)
@click.option("--mirror", is_flag=True, help="SOLVER: mirror half of the --images.")
@pixel_options
@size_option
@training_options
def train(source: Path, **given: Any) -> None:
    """Fine-tune a converted FOLDER, or run a SOLVER file as Caffe would.

    \b
    Examples:
      caffe2torch train srm --images duts/images --masks duts/masks
      caffe2torch train solver.prototxt --weights srm.caffemodel
      torchrun --nproc-per-node 2 -m caffe2torch train solver.prototxt
    """
    from caffe2torch.commands.train.from_folder import plan_tuning
    from caffe2torch.commands.train.from_solver import plan_job
    from caffe2torch.commands.train.loop import run_job

    settings = Settings(**_taken(given, Settings))
    recipe = Recipe(**_taken(given, Recipe))
    options = Options.for_solver(**given)
    if source.is_dir():
        remedy = "goes with a solver file. For a folder, give it to `convert`"
        _refuse(
            given.keys() - {"losses", "aux_weight", "taken_as"} | {"weights"}, remedy
        )
        _refuse({"paths", "mirror"}, "goes with a solver file. Leave it out")
        job = plan_tuning(source, recipe, options, settings)
    else:
        remedy = "goes with a converted folder. A solver file and its net decide that"
        _refuse({*vars(recipe), "first_class"}, remedy)
        job = plan_job(source, options, settings)
    if not run_job(job):
        raise SystemExit(_INTERRUPTED)


def _taken(given: dict[str, Any], owner: Any) -> dict[str, Any]:
    return {one.name: given.pop(one.name) for one in fields(owner) if one.name in given}


def _refuse(names: Collection[str], remedy: str) -> None:
    """An option that would do nothing."""
    context = click.get_current_context()
    for option in context.command.params:
        origin = context.get_parameter_source(option.name or "")
        if option.name in names and origin is ParameterSource.COMMANDLINE:
            raise ConversionError(f"{option.opts[0]} {remedy}.")

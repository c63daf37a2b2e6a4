"""The arguments of every command that reads a net."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

from caffe2torch.options import PHASES, TAKEN_AS, Options

CommandT = TypeVar("CommandT", bound=Callable[..., Any])
PATH = click.Path(path_type=Path)


def _shapes(_: object, __: object, texts: tuple[str, ...]) -> dict[str, list[int]]:
    shapes = {}
    for text in texts:
        name, equals, sizes = text.rpartition("=")
        parts = sizes.replace("x", ",").split(",")
        if not equals or not all(part.strip().isdecimal() for part in parts):
            raise click.BadParameter(f"{text!r} is not of the form data=1,3,224,224")
        shapes[name] = [int(part) for part in parts]
    return shapes


def _defines(_: object, __: object, texts: tuple[str, ...]) -> dict[str, str]:
    for text in texts:
        if "=" not in text:
            raise click.BadParameter(f"{text!r} is not of the form WIDTH=512")
    return {name: value for name, _, value in (x.partition("=") for x in texts)}


def _losses(_: object, __: object, texts: tuple[str, ...]) -> dict[str, float]:
    pairs = (part.partition("=") for text in texts for part in text.split(","))
    return {name: click.FLOAT(weight or 1) for name, _, weight in pairs}


def _blobs(_: object, __: object, texts: tuple[str, ...]) -> dict[str, list[Any]]:
    blobs: dict[str, list[Any]] = {}
    for name, _, given in (text.partition("=") for text in texts):
        if not (name and given):
            raise click.BadParameter("it takes the form LAYER=FILE.npy")
        try:
            blobs.setdefault(name, []).append(float(given))
        except ValueError:
            blobs[name].append(Path(given))
    return blobs


def adding(*parameters: Callable[[Any], Any]) -> Callable[[CommandT], CommandT]:
    def add(command: CommandT) -> CommandT:
        for parameter in reversed(parameters):
            command = parameter(command)
        return command

    return add


as_option = click.option(
    "--as",
    "taken_as",
    type=click.Choice(TAKEN_AS),
    help="What the output is, where the net does not prove it: a grayscale map, a "
    "class for each pixel, scores of classes, an image, or only arrays.",
)
# The fields of `Options` that training takes too.
training_options = adding(
    as_option,
    click.option(
        "--input-shape",
        "input_shapes",
        metavar="NAME=N,C,H,W",
        multiple=True,
        callback=_shapes,
        help="The shape of an input, in place of the declared one. Repeatable.",
    ),
    click.option(
        "--dialect", metavar="NAME", help="The fork that the net was made for."
    ),
    click.option(
        "--init-missing",
        is_flag=True,
        help="Start layers that have no saved weights from the prototxt's fillers.",
    ),
    click.option(
        "--define",
        "defines",
        metavar="NAME=VALUE",
        multiple=True,
        callback=_defines,
        help="Fill in a template's placeholder, such as $WIDTH. Repeatable.",
    ),
    click.option(
        "--stage",
        "stages",
        metavar="NAME",
        multiple=True,
        help="A stage for the prototxt's include and exclude rules. Repeatable.",
    ),
    click.option("--level", type=int, help="The level for those rules."),
    click.option(
        "--plugin",
        "plugins",
        metavar="FILE",
        type=PATH,
        multiple=True,
        help="A Python file that adds layer types. Repeatable.",
    ),
    click.option(
        "--set",
        "set_blobs",
        metavar="LAYER=FILE.npy",
        multiple=True,
        callback=_blobs,
        help="Supply a layer's next blob, from a file or as one number. Repeatable.",
    ),
    click.option("--flat", is_flag=True, help="One attribute a layer, with no blocks."),
    click.option(
        "--any-size",
        is_flag=True,
        help="Make pooling pyramids follow the input's size.",
    ),
    click.option(
        "--aux-from",
        metavar="BLOB",
        help="For training, add an auxiliary classifier on this inner blob.",
    ),
    click.option(
        "--aux-weight",
        type=float,
        default=Options.aux_weight,
        show_default=True,
        help="The weight of its loss.",
    ),
    click.option("--trainable-norm", is_flag=True, help="Unfreeze the batch norms."),
    click.option(
        "--loss",
        "losses",
        metavar="iou|edge[=WEIGHT]",
        multiple=True,
        callback=_losses,
        help="For training, add this loss on the main logits. Repeatable.",
    ),
)

# PROTOTXT, WEIGHTS, and one option for each of `Options`' own fields.
net_parameters = adding(
    click.argument("prototxt", type=PATH),
    click.argument("weights", type=PATH, required=False),
    click.option(
        "--phase",
        type=click.Choice(PHASES),
        help="The Caffe phase to build the net for.  [default: test]",
    ),
    click.option(
        "--output",
        "outputs",
        metavar="BLOB",
        multiple=True,
        help="Return this blob, or with @LAYER that layer's own top. Repeatable.",
    ),
    click.option(
        "--optimize", is_flag=True, help="A faster model, for inference only."
    ),
    training_options,
)

"""The options that say how a net takes its images, and how masks are read."""

import click

from caffe2torch.cli.common import PATH, adding
from caffe2torch.options import ORIGINAL


def numbers(_: object, __: object, text: str | None) -> list[float] | None:
    """Numbers or fractions, between commas."""
    if text is None:
        return None
    try:
        pairs = (part.partition("/") for part in text.split(","))
        return [float(top) / float(bottom if cut else 1) for top, cut, bottom in pairs]
    except (ValueError, ZeroDivisionError):
        raise click.BadParameter(f"cannot read {text!r} as numbers") from None


def number(context: object, parameter: object, text: str | None) -> float | None:
    values = numbers(context, parameter, text)
    if values and len(values) > 1:
        raise click.BadParameter("it takes one number")
    return values[0] if values else None


def _size(_: object, __: object, text: str | None) -> list[int] | str | None:
    if text is None or text == ORIGINAL:
        return text
    sides = [click.INT(side) for side in text.replace("x", ",").split(",")]
    return sides * 2 if len(sides) == 1 else sides


def _values(_: object, __: object, text: str | None) -> set[int] | None:
    if text is None:
        return None
    byte, values = click.IntRange(0, 255), set[int]()
    for first, _, last in (part.partition("-") for part in text.split(",")):
        low, high = sorted((byte(first), byte(last or first)))
        values.update(range(low, high + 1))
    return values


foreground_option = click.option(
    "--foreground",
    metavar="VALUES",
    callback=_values,
    help="The masks' foreground, where they leave it in doubt: 2, 1,2 or 129-255.",
)
# With `size_option`, one for each field of `ImageOptions`.
pixel_options = adding(
    click.option(
        "--preset",
        metavar="NAME",
        help="A published model's preprocessing: srm, pspnet, dss, hed and others.",
    ),
    click.option(
        "--mean", metavar="B,G,R", callback=numbers, help="Subtract this from 0..255."
    ),
    click.option(
        "--mean-file", type=PATH, help="Subtract this binaryproto or npy image."
    ),
    click.option(
        "--scale",
        metavar="NUMBER",
        callback=number,
        help="Then multiply by this, such as 1/255.",
    ),
    click.option("--rgb/--bgr", default=None, help="The net's order of channels."),
)
size_option = click.option(
    "--size",
    metavar=f"HxW|{ORIGINAL}",
    callback=_size,
    help="The size at which the net gets images.",
)

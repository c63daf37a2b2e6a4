"""Settles a recipe: the user's word first, then a preset, then the prototxt."""

from dataclasses import replace
from typing import Any

from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.options import Options
from caffe2torch.picture_options import ORIGINAL, PictureOptions
from caffe2torch.reader.files import open_file
from caffe2torch.reader.net import Net
from caffe2torch.recipes.means import central, read_mean
from caffe2torch.recipes.ports import Ports
from caffe2torch.recipes.presets import preset
from caffe2torch.recipes.recipe import Recipe
from caffe2torch.recipes.transform_param import own_recipe


def outputs_for_preset(net: Net, name: str) -> list[str]:
    """The net's results and the inner blobs that a preset reads, if it reads any."""
    own = [blob.name for blob in net.outputs()]
    blobs = {top.name for layer in net.layers for top in layer.tops}
    inner = [blob for blob in preset(name).outputs if blob in blobs and blob not in own]
    return [*own, *inner] if inner else []


def recipe_for(net: Net, ports: Ports, asked: Options) -> Recipe | None:
    """The recipe of a conversion. A net that takes no picture has none."""
    if not (ports.pictures or asked.picture_flags):
        return None
    channels = ports.picture_shape[1]
    makers = {top.name: x for x in net.layers if not x.bottoms for top in x.tops}
    own = own_recipe(makers[ports.pictures[0]], ports, asked)
    own = replace(own, grey=channels == 1)
    try:
        recipe = settled(own, ports, asked)
    except ConversionError:
        if asked.picture_flags:
            raise
        # Nobody asked for preprocessing, so it must not stop the conversion.
        doubt = "the prototxt's mean does not fit the input"
        recipe = settled(replace(own, mean=Recipe.mean, doubt=doubt), ports, asked)
    if asked.preset and asked.phase == "test":
        ports.shown_by(recipe)  # a preset for some other net is refused now
    return recipe


def settled(recipe: Recipe, ports: Ports, asked: PictureOptions) -> Recipe:
    """The recipe with what was asked for in place of its own, fitted to the net."""
    if asked.preset is not None:
        recipe = preset(asked.preset)
    return _fitted(_overridden(recipe, asked), ports, asked)


def _overridden(recipe: Recipe, asked: PictureOptions) -> Recipe:
    changes: dict[str, Any] = {}
    if asked.means:
        changes.update(mean=tuple(map(float, asked.means)), doubt="")
    if asked.mean_file is not None:
        changes.update(mean=read_mean(open_file(asked.mean_file)), doubt="")
    if asked.scale is not None:
        changes.update(scale=float(asked.scale))
    if asked.rgb is not None:
        changes.update(rgb=bool(asked.rgb))
    if asked.size == ORIGINAL:
        changes.update(size=None, fit="stretch", frame=None, base=None)
    elif asked.size is not None:
        changes.update(size=tuple(map(int, asked.size)))
    flags = [flag for flag in asked.picture_flags if flag not in ("--preset", "--size")]
    sources = tuple(dict.fromkeys([*recipe.sources, *flags]))
    return replace(recipe, sources=sources, **changes)


def _fitted(recipe: Recipe, ports: Ports, asked: PictureOptions) -> Recipe:
    _, channels, height, width = ports.picture_shape
    planes = None if isinstance(recipe.mean, tuple) else recipe.mean
    size, fit, frame = recipe.size, recipe.fit, recipe.frame
    if asked.size == ORIGINAL and (ports.fixed_size or planes is not None):
        cause = "net" if ports.fixed_size else "mean picture"
        raise ConversionError(
            f"The {cause} fixes the input's size near {height}x{width}. Leave out "
            "--size" + ", or convert with --any-size." * ports.fixed_size
        )
    if ports.fixed_size and asked.preset and asked.size is None:
        size = None
    if ports.fixed_size or planes is not None or fit == "windows":
        size = size or (height, width)
    if fit == "crop" and planes is not None and not frame:
        frame = planes.shape[1], planes.shape[2]
    if frame and size and (frame[0] < size[0] or frame[1] < size[1]):
        frame = None
    if fit == "within" and ports.fixed_size:
        fit = "stretch"
    if len(recipe.mean) > channels:
        raise ConversionError(
            f"The mean has {len(recipe.mean)} channels, but the net takes "
            f"{dimensions(ports.picture_shape)}. Give one that fits with --mean."
        )
    if len(recipe.mean) not in (1, channels):
        raise ConversionError("The mean needs one number, or three. Give --mean.")
    if planes is not None and fit not in ("stretch", "crop"):
        raise ConversionError(
            "A mean picture needs pictures of one size, which this recipe does not "
            "make. Give its channels' means with --mean."
        )
    mean = central(planes, size) if planes is not None and size else recipe.mean
    return replace(
        recipe, mean=mean, grey=channels == 1, size=size, fit=fit, frame=frame
    )

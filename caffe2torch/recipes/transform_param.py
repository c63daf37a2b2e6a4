"""What a net's own data layer does to a picture."""

from dataclasses import replace
from typing import Any

from caffe2torch.errors import ConversionError, listing
from caffe2torch.layers.declared_shapes import hints
from caffe2torch.options import Options
from caffe2torch.reader.layer import DATA, Layer
from caffe2torch.recipes.means import read_mean
from caffe2torch.recipes.ports import Ports
from caffe2torch.recipes.recipe import Recipe

# These hand on whatever some other program has prepared.
_PREPARED = ("DummyData", "HDF5Data", "MemoryData", "Python")
_READ = ("scale", "crop_size", "mean_file", "mean_value", "resize_param")
_IN_THE_SHAPE = ("force_color", "force_gray")
_FOR_TRAINING = (
    *("mirror", "distort_param", "expand_param", "emit_constraint"),
    *("scale_factors", "random_seed", "display"),
)
_OLD_BLOCKS = ("data_param", "image_data_param", "window_data_param")


def own_recipe(layer: Layer, ports: Ports, options: Options) -> Recipe:
    """`layer` makes the input that takes the picture."""
    height, width = ports.picture_shape[2:]
    main = ports.main_output
    dense = bool(main and main.is_dense)
    p = layer.fields.transform_param
    reads_pictures = layer.kind == DATA and layer.type not in _PREPARED
    given = ports.pictures[0] in (options.input_shapes or ())
    guessed = not given and 0 in hints(layer)[0].shape[2:]
    free = guessed or (dense and options.any_size)
    recipe = Recipe(size=None if free else (height, width))
    if not (reads_pictures or layer.fields.has("transform_param")):
        return recipe
    recipe = replace(
        recipe,
        sources=(f"layer {layer.name!r}",),
        doubt=_doubt(layer),
        mean=tuple(p.mean_value) or recipe.mean,
        scale=p.scale,
    )
    if p.mean_file:
        try:
            recipe = replace(recipe, mean=read_mean(layer.open(p.mean_file)))
        except ConversionError:  # published nets seldom come with it
            doubt = f"the mean file {p.mean_file!r} is missing or unreadable"
            recipe = replace(recipe, doubt=doubt)
    # A map or a box must cover the whole picture, so only classifiers are cropped.
    if p.crop_size and main and main.task == "classes":
        return replace(recipe, fit="crop", frame=_frame(layer))
    if p.crop_size and dense and layer.type == "ImageSegData" and recipe.size:
        return replace(recipe, fit="pad") if recipe.mean_values else recipe
    return recipe


def _frame(layer: Layer) -> Any:
    """The size to which the layer resizes a picture before it crops, if it says."""
    p = layer.fields.image_data_param
    sizes = [(p.new_height, p.new_width)]
    sizes += [(r.height, r.width) for r in layer.fields.transform_param.resize_param]
    return next(filter(all, sizes), None)


def _doubt(layer: Layer) -> str:
    p, about = layer.fields.transform_param, f"layer {layer.name!r}"
    understood = (*_READ, *_IN_THE_SHAPE, *_FOR_TRAINING)
    if odd := [name for name in p.entries if name not in understood]:
        return f"{about} has a fork's {listing(odd)} in its transform_param"
    if any(resize.resize_mode != "WARP" for resize in p.resize_param):
        return f"{about} resizes in another mode than WARP"
    if p.mean_file and p.mean_value:
        return f"{about} has both mean_file and mean_value"
    # The reader has moved these to transform_param wherever Caffe would.
    for block in _OLD_BLOCKS:
        if odd := list(
            filter(getattr(layer.fields, block).has, ("scale", "mean_file"))
        ):
            return f"{about} has {listing(odd)} in {block}, where Caffe ignores it"
    return ""

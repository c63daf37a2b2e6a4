"""What a net's own data layer does to an image."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from caffe2torch.compiler.preprocessing.signature import Signature
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import ConversionError, listing
from caffe2torch.formats.files import SourceFile
from caffe2torch.formats.means import read_mean
from caffe2torch.net.declared_shapes import hints
from caffe2torch.net.layer import Layer
from caffe2torch.options import Options

_READ = ("scale", "crop_size", "mean_file", "mean_value", "resize_param")
_IN_THE_SHAPE = ("force_color", "force_gray")
_FOR_TRAINING = (
    *("mirror", "distort_param", "expand_param", "emit_constraint"),
    *("scale_factors", "random_seed", "display"),
)
_OLD_BLOCKS = ("data_param", "image_data_param", "window_data_param")


def own_preprocessing(
    layer: Layer, signature: Signature, options: Options
) -> PreprocessingSpec:
    """`layer` makes the input that takes the image."""
    height, width = signature.image_shape[2:]
    main = signature.main_output(options.taken_as)
    dense = bool(
        main and (main.is_dense or options.taken_as in ("map", "classes", "image"))
    )
    p = layer.fields.transform_param
    reads_images = layer.traits.data in ("records", "images")
    given = signature.images[0] in (options.input_shapes or ())
    guessed = not given and 0 in hints(layer)[0].shape[2:]
    free = guessed or (dense and options.any_size)
    preprocessing = PreprocessingSpec(size=None if free else (height, width))
    if not (reads_images or layer.fields.has("transform_param")):
        return preprocessing
    try:
        preprocessing = replace(stated_by(layer, layer.open), size=preprocessing.size)
    except ConversionError:  # published nets seldom come with it
        doubt = f"the mean file {p.mean_file!r} is missing or unreadable"
        preprocessing = replace(
            preprocessing, scale=p.scale, doubt=_doubt(layer) or doubt
        )
    # A map or a box must cover the whole image, so only classifiers are cropped.
    if p.crop_size and main and not dense and "scores" in main.tasks:
        return replace(preprocessing, fit="crop", frame=_frame(layer))
    if (
        p.crop_size
        and dense
        and layer.traits.tops.get(1) == "masks"
        and preprocessing.size
    ):
        return (
            replace(preprocessing, fit="pad")
            if preprocessing.mean_values
            else preprocessing
        )
    return preprocessing


def stated_by(layer: Layer, opener: Callable[[str], SourceFile]) -> PreprocessingSpec:
    """The mean and scale of a layer's `transform_param`."""
    p = layer.fields.transform_param
    mean = read_mean(opener(p.mean_file)) if p.mean_file else tuple(p.mean_value)
    return PreprocessingSpec(
        mean if len(mean) else (0.0,),
        p.scale,
        sources=(f"layer {layer.name!r}",),
        doubt=_doubt(layer),
    )


def _frame(layer: Layer) -> Any:
    """The size to which the layer resizes an image before it crops, if it says."""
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

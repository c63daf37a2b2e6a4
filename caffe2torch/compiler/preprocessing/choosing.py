"""Settles the preprocessing: the user's word, then a preset, then the prototxt."""

from dataclasses import replace
from typing import Any

from caffe2torch.compiler.preprocessing.presets import preset
from caffe2torch.compiler.preprocessing.signature import Signature, is_placeholder
from caffe2torch.compiler.preprocessing.spec import NO_SIZE, PreprocessingSpec
from caffe2torch.compiler.preprocessing.transform_param import own_preprocessing
from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.formats.files import open_file
from caffe2torch.formats.means import central, read_mean
from caffe2torch.net.net import Net
from caffe2torch.options import ORIGINAL, ImageOptions, Options


def outputs_for_preset(net: Net, name: str) -> list[str]:
    """The net's results and the inner blobs that a preset reads, if it reads any."""
    own = [blob.name for blob in net.outputs()]
    blobs = {top.name for layer in net.layers for top in layer.tops}
    inner = [blob for blob in preset(name).outputs if blob in blobs and blob not in own]
    return [*own, *inner] if inner else []


def preprocessing_for(
    net: Net, signature: Signature, asked: Options
) -> PreprocessingSpec | None:
    """The preprocessing of a conversion. A net that takes no image has none."""
    if not (signature.images or asked.image_flags):
        return None
    channels = signature.image_shape[1]
    makers = {top.name: x for x in net.layers if not x.bottoms for top in x.tops}
    own = own_preprocessing(makers[signature.images[0]], signature, asked)
    own = replace(own, grayscale=channels == 1)
    try:
        preprocessing = settled(own, signature, asked)
    except ConversionError:
        if asked.image_flags:
            raise
        # Nobody asked for preprocessing, so it must not stop the conversion.
        doubt = "the prototxt's mean does not fit the input"
        preprocessing = settled(
            replace(own, mean=PreprocessingSpec.mean, doubt=doubt), signature, asked
        )
    if asked.preset and asked.phase == "test":
        signature.shown_by(preprocessing)  # a preset for some other net is refused now
    return preprocessing


def settled(
    preprocessing: PreprocessingSpec, signature: Signature, asked: ImageOptions
) -> PreprocessingSpec:
    """With what was asked for in place of its own steps, fitted to the net."""
    if asked.preset is not None:
        preprocessing = preset(asked.preset)
    return _fitted(overridden(preprocessing, asked), signature, asked)


def overridden(
    preprocessing: PreprocessingSpec, asked: ImageOptions
) -> PreprocessingSpec:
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
    flags = [flag for flag in asked.image_flags if flag not in ("--preset", "--size")]
    sources = tuple(dict.fromkeys([*preprocessing.sources, *flags]))
    return replace(preprocessing, sources=sources, **changes)


def _fitted(
    preprocessing: PreprocessingSpec, signature: Signature, asked: ImageOptions
) -> PreprocessingSpec:
    _, channels, height, width = signature.image_shape
    planes = None if isinstance(preprocessing.mean, tuple) else preprocessing.mean
    size, fit, frame = preprocessing.size, preprocessing.fit, preprocessing.frame
    if asked.size == ORIGINAL and (signature.fixed_size or planes is not None):
        cause = "net" if signature.fixed_size else "mean image"
        raise ConversionError(
            f"The {cause} fixes the input's size near {height}x{width}. Leave out "
            "--size" + ", or convert with --any-size." * signature.fixed_size
        )
    if signature.fixed_size and asked.preset and asked.size is None:
        size = None
    if signature.fixed_size or planes is not None or fit == "windows":
        size = size or (height, width)
    if fit == "crop" and planes is not None and not frame:
        frame = planes.shape[1], planes.shape[2]
    if frame and size and (frame[0] < size[0] or frame[1] < size[1]):
        frame = None
    if fit == "within" and signature.fixed_size:
        fit = "stretch"
    if len(preprocessing.mean) > channels:
        raise ConversionError(
            f"The mean has {len(preprocessing.mean)} channels, but the net takes "
            f"{dimensions(signature.image_shape)}. Give one that fits with --mean."
        )
    if len(preprocessing.mean) not in (1, channels):
        raise ConversionError("The mean needs one number, or three. Give --mean.")
    if planes is not None and fit not in ("stretch", "crop"):
        raise ConversionError(
            "A mean image needs images of one size, which this preprocessing does not "
            "make. Give its channels' means with --mean."
        )
    mean = central(planes, size) if planes is not None and size else preprocessing.mean
    doubt = "" if preprocessing.doubt == NO_SIZE else preprocessing.doubt
    if signature.has_placeholder and is_placeholder(size) and asked.size is None:
        doubt = doubt or NO_SIZE
    return replace(
        preprocessing,
        doubt=doubt,
        mean=mean,
        grayscale=channels == 1,
        size=size,
        fit=fit,
        frame=frame,
    )

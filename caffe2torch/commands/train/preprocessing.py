"""How a solver's net takes images once it is trained, for its snapshots and tests."""

from dataclasses import replace

import numpy as np

from caffe2torch.commands.train.settings import Settings
from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import ConversionError
from caffe2torch.net.weights import SavedWeights
from caffe2torch.options import Options

_LEVELS = 0.5  # by which two spellings of one mean may differ


def preprocessing_of_net(
    conversion: Conversion, options: Options, settings: Settings
) -> PreprocessingSpec | None:
    """`options` are the user's: without the shapes that the first samples gave."""
    if not (images := conversion.signature.images):
        return None
    tops = conversion.tree.graph.tops
    layer = next(x for x in tops if any(top.name == images[0] for top in x.tops))
    if layer.fields.has("transform_param") or not settings.images:
        # It learns from the layer's images, whatever the folder of its weights took.
        conversion = replace(conversion, weights=SavedWeights(conversion.net, None))
    stated = layer.fields.transform_param.mean_file
    moved = settings.paths.find(stated, layer.file.path.parent) if stated else None
    own = replace(options, mean_file=moved if moved and moved.is_file() else None)
    asked = replace(own, **settings.image_options)
    if not (settings.preset or settings.means or settings.mean_file):
        asked = replace(asked, mean_file=own.mean_file)
    try:
        found = replace(conversion, options=asked).preprocessing
    except ConversionError:
        if settings.image_flags:
            raise
        return None
    if found and settings.preset and not settings.images:
        _check_agreement(found, replace(conversion, options=own).preprocessing)
    return found


def _check_agreement(preset: PreprocessingSpec, own: PreprocessingSpec | None) -> None:
    """The data layers stay as they are, so a preset must be theirs."""
    if own and not (
        own.mean_values
        and np.allclose(preset.mean, own.mean, 0, _LEVELS)
        and np.isclose(preset.scale, own.scale, 1e-3, 0)
        and preset.rgb == own.rgb
    ):
        raise ConversionError(
            f"The preset's images are {preset.describe()}, but the data layer's are "
            f"{own.describe()}. Leave --preset out, or train on --images and --masks."
        )

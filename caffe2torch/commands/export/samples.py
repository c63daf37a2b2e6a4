"""The inputs on which an export is traced and checked."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from caffe2torch.commands.export.agreement import Original, Outputs
from caffe2torch.commands.export.axes import Inputs, candidate_axes, resized
from caffe2torch.commands.verify.inputs.seeded import RANGES, texture
from caffe2torch.commands.verify.inputs.special import special_input
from caffe2torch.commands.verify.wiring import Wiring
from caffe2torch.errors import ConversionError, listing
from caffe2torch.formats.arrays import Shape
from caffe2torch.formats.files import AnyPath
from caffe2torch.model.reopening import reopen

LIVELY = 0.5  # the share of an output's values that differ from one another


def special_inputs(folder: Path, plugins: Sequence[AnyPath]) -> Inputs:
    """Labels, regions and the like, if the folder has the net that tells of them."""
    try:
        conversion = reopen(folder, plugins)
    except ConversionError:
        return {}
    wiring, random = Wiring(conversion.tree.graph), np.random.RandomState(0)
    drawn = {
        blob.name: special_input(blob, wiring, conversion.supply.of, random)
        for blob in wiring.inputs
    }
    return {name: x for name, x in drawn.items() if x is not None}


def seeded_inputs(
    original: Original, shapes: Mapping[str, Shape], special: Inputs
) -> Inputs:
    """Textures, in the range of pixels that saturates the outputs least.

    What is neither a map nor special gets fractions, which pass as indices too.
    """
    random = np.random.RandomState(0)
    fractions = {
        name: special.get(name, np.asarray(0.99 * texture(shape, random), np.float32))
        for name, shape in shapes.items()
    }
    images = [k for k, shape in shapes.items() if len(shape) > 3 and k not in special]
    few = {axis: axis.usual for axis in candidate_axes(shapes) if axis.name == "batch"}
    best, most = fractions, 0.0
    for low, high in RANGES:
        inputs = fractions | {k: low + (high - low) * fractions[k] for k in images}
        outputs = original.attempt(resized(inputs, few)) or original.attempt(inputs)
        if outputs and (liveliness := _liveliness(outputs)) > most:
            best, most = inputs, liveliness
        if most >= LIVELY:
            break
    return best


def _liveliness(outputs: Outputs) -> float:
    samples = [x.ravel()[:: x.size // 1000 + 1] for x in outputs.values()]
    if not all(np.isfinite(x).all() for x in samples):
        return 0.0
    return float(np.mean([len(np.unique(x)) / (x.size or 1) for x in samples]))


def given_inputs(given: Mapping[str, Any] | AnyPath, names: list[str]) -> Inputs:
    """Arrays by blob name, or an npz file of them."""
    try:
        arrays = np.load(Path(given)) if isinstance(given, str | PathLike) else given
        # Under NaN, any file would agree with the model.
        return {name: np.asarray_chkfinite(arrays[name], np.float32) for name in names}
    except (OSError, EOFError, BadZipFile, LookupError, ValueError, TypeError) as error:
        raise ConversionError(
            f"--inputs takes an npz file with an array for each of {listing(names)}: "
            f"{error}"
        ) from None

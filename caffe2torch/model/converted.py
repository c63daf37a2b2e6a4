"""A folder that `convert` wrote, and that its owner may have edited since."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from pathlib import Path
from types import ModuleType

import numpy as np
from torch import nn

from caffe2torch.compiler.emit.preprocess_file import PREPROCESS_FILE
from caffe2torch.compiler.folders import recorded_preprocessing
from caffe2torch.compiler.preprocessing.choosing import settled
from caffe2torch.compiler.preprocessing.signature import Signature
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec, Steps
from caffe2torch.errors import ConversionError
from caffe2torch.formats.manifest import (
    reading_manifest,
)
from caffe2torch.model.loading import execute
from caffe2torch.options import ImageOptions
from caffe2torch.runtime.preprocessing import Preprocessing


def load_model(folder: Path) -> nn.Module:
    path = folder / "model.py"
    with _running(path, "the model", "model.py or its weights") as module:
        model = module.load()
    if not isinstance(model, nn.Module):
        raise ConversionError(f"`load()` in {path} must return the nn.Module.")
    return model


def load_preprocessing(
    folder: Path, asked: ImageOptions
) -> tuple[PreprocessingSpec, Preprocessing]:
    """The folder's own `preprocess`, unless something else is asked for."""
    with reading_manifest(folder) as manifest:
        signature = Signature.of_manifest(manifest)
        own = recorded_preprocessing(folder)
        if not manifest["preprocessing"]:
            own = PreprocessingSpec.of({"size": signature.image_shape[2:]})
        preprocessing = settled(own, signature, asked)
        preprocessing.describe()  # damaged values show here
    if asked.image_flags or not preprocessing.is_known:
        return preprocessing, preprocessing_of(preprocessing)
    with _running(folder / PREPROCESS_FILE, "`preprocess`", PREPROCESS_FILE) as module:
        preprocess: Preprocessing = module.preprocess
        # The preprocessing follows any edits, so that it tells what is really done.
        names = (step.name for step in fields(Steps))
        steps = {x: getattr(preprocess, x) for x in names if hasattr(preprocess, x)}
        mean = np.asarray(steps.pop("mean"))
        means = mean if mean.ndim == 3 else tuple(mean.ravel().tolist())
        return replace(preprocessing, mean=means, **steps), preprocess


def preprocessing_of(preprocessing: PreprocessingSpec) -> Preprocessing:
    return Preprocessing(**preprocessing.steps(preprocessing.mean))


@contextmanager
def _running(path: Path, what: str, culprits: str) -> Iterator[ModuleType]:
    try:
        yield execute(path.read_text("utf-8-sig"), str(path.resolve()))
    except (Exception, SystemExit) as error:  # noqa: BLE001, for it is the user's code
        raise ConversionError(
            f"Cannot load {what} in {path.parent}. {type(error).__name__}: {error}\n"
            f"Repair {culprits}, or convert again."
        ) from None

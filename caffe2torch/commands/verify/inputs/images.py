"""The user's images, as a net takes them at its declared size."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Shape
from caffe2torch.formats.images import find_images
from caffe2torch.runtime.preprocessing import Preprocessing


def image_paths(given: Sequence[Path]) -> Iterator[Path]:
    for path in given:
        if not (found := find_images(path) if path.is_dir() else [path]):
            raise ConversionError(f"{path} holds no image. Check the path.")
        yield from found


def stretched_to(preprocessing: PreprocessingSpec, shape: Shape) -> Preprocessing:
    _, channels, height, width = shape
    mean = np.asarray(preprocessing.mean)
    if mean.shape != (channels, height, width):
        means = mean.reshape(len(mean), -1).mean(1)
        mean = means if len(means) == channels else means.mean()
    changes: dict[str, Any] = {"size": (height, width), "fit": "stretch", "frame": None}
    changes |= {"mean": mean, "grayscale": channels == 1}
    return Preprocessing(**{**preprocessing.steps(None), **changes})

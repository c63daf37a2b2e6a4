"""`caffe.Classifier`."""

from collections.abc import Sequence

import numpy as np

from caffe2torch.compat.caffe import io
from caffe2torch.compat.caffe.net import Net
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.files import AnyPath

_CROPS = 10  # that `io.oversample` takes of an image
_CENTRE = 4  # among those


class Classifier(Net):
    """A net that resizes images to `image_dims`, and crops them to its input."""

    def __init__(
        self,
        model_file: AnyPath,
        pretrained_file: AnyPath,
        image_dims: Sequence[int] | None = None,
        mean: Array | None = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
    ) -> None:
        super().__init__(model_file, weights=pretrained_file)
        name = self.inputs[0]
        shape = self.blobs[name].shape
        self.transformer = io.Transformer({name: shape})
        steps = {
            "transpose": (2, 0, 1),
            "mean": mean,
            "input_scale": input_scale,
            "raw_scale": raw_scale,
            "channel_swap": channel_swap,
        }
        for step, value in steps.items():
            if value is not None:
                getattr(self.transformer, f"set_{step}")(name, value)
        self.crop_dims = np.array(shape[2:])
        self.image_dims = shape[2:] if image_dims is None else image_dims

    def predict(self, inputs: Sequence[Array], oversample: bool = True) -> Array:
        """The first output for each image: of its centre, or the mean of ten crops."""
        name, size = self.inputs[0], self.image_dims
        crops = []
        for image in inputs:
            ten = io.oversample([io.resize_image(image, size)], list(self.crop_dims))
            for crop in ten if oversample else [ten[_CENTRE]]:
                crops.append(self.transformer.preprocess(name, crop))
        scores = self.forward_all(None, **{name: np.array(crops)})[self.outputs[0]]
        if oversample:
            return np.asarray(scores.reshape(len(inputs), _CROPS, -1).mean(axis=1))
        return scores

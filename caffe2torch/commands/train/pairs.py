"""`--images` and `--masks`: a user's own pairs, in place of the net's data layers."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from caffe2torch.commands.train.datasets import LayerSamples
from caffe2torch.commands.train.image_lists import check_sizes, stated_size
from caffe2torch.commands.train.labels import LabelUse, label_uses
from caffe2torch.commands.train.settings import Settings
from caffe2torch.commands.train.transforms import Draw, resized
from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.ir.graph import Value
from caffe2torch.compiler.objective.objective import Objective
from caffe2torch.compiler.preprocessing.choosing import overridden
from caffe2torch.compiler.preprocessing.presets import preset
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import ConversionError, printable
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.images import read_classes, read_image
from caffe2torch.formats.masks import MaskReader
from caffe2torch.formats.pairing import paired


class Pairs(LayerSamples):
    """Images and masks, paired by name, and prepared as the net's data layer says."""

    def __init__(
        self, images: Path, masks: Path, conversion: Conversion, settings: Settings
    ) -> None:
        objective = conversion.objective
        assert objective
        self.image, self.targets = _roles(objective)
        layer = next(x for x, v in objective.graph.tops.items() if self.image in v)
        trains = layer.phase == "train"
        super().__init__(layer, settings, self.image.shape[0] if trains else 1, trains)
        self.names = [value.name for value in (self.image, *self.targets)]
        self.labels = label_uses(objective)
        self.pairs = paired(images, masks)
        spec, self.size = self._preprocessing(conversion), stated_size(layer)
        if not (self.size or spec.mean_values):
            self.size = np.shape(spec.mean)[1:]
        follows_image = layer.traits.data == "images" and self.batch_size == 1
        if not (self.size or layer.fields.transform_param.crop_size):
            is_free = not conversion.signature.fixed_size and all(
                target.shape[2:] == self.image.shape[2:] for target in self.targets
            )
            if is_free and spec.size and spec.fit == "stretch":  # a preset's
                self.size = spec.size
            elif not follows_image:
                self.size = self.image.shape[2:]
        grayscale = self.image.shape[1] == 1
        self.transform = self.transform_for(
            spec, size=self.size or None, grayscale=grayscale, fit="stretch", frame=None
        )
        if settings.mirror and trains:
            self.transform = replace(self.transform, mirror=True)

    @cached_property
    def reader(self) -> MaskReader:
        return MaskReader([mask for _, mask in self.pairs], self.settings.foreground)

    def _preprocessing(self, conversion: Conversion) -> PreprocessingSpec:
        asked, layer = self.settings, self.layer
        from_folder = conversion.weights.source.manifest is not None
        recorded = conversion.preprocessing if from_folder else None
        if asked.preset:
            spec = preset(asked.preset)
        elif recorded and recorded.is_known and not layer.fields.has("transform_param"):
            spec = recorded
        elif asked.means or asked.mean_file:
            spec = PreprocessingSpec(scale=layer.fields.transform_param.scale)
        elif layer.fields.has("transform_param"):
            spec = self.stated_preprocessing()
        else:
            raise ConversionError(
                f"{layer.file} does not say how its images are prepared. Give "
                "--preset, or the mean to subtract with --mean B,G,R: "
                "103.939,116.779,123.68 for PSPNet, or 0 for none. Add --scale if the "
                "net expects one."
            )
        return overridden(spec, asked)

    def __len__(self) -> int:
        return len(self.pairs)

    def describe(self, index: int) -> str:
        return " with ".join(map(printable, self.pairs[index]))

    def read(self, index: int, draw: Draw) -> Sequence[Array]:
        path, mask = self.pairs[index]
        image = read_image(path)
        prepared = self.transform.normalized(self.transform.steps.pixels(image).numpy())
        arrays = [self.transform.framed(prepared, draw, 0)]
        for target in self.targets:
            use = self.labels[target.name]
            label = self._label(mask, image.transpose(2, 0, 1), use)
            label = self.transform.framed(label, draw, next(iter(use.ignored), 0))
            if target.shape[2:] != self.image.shape[2:]:
                label = resized(label, target.shape[2:], "nearest")
            arrays.append(label)
        return arrays

    def _label(self, path: Path, image: Array, use: LabelUse) -> Array:
        if use.classes > 2:
            classes = read_classes(path)[None]
            check_sizes(image, classes)
            return resized(classes, self.size, "nearest")
        mask = self.reader.read(path)
        check_sizes(image, mask.levels[None])
        return use.from_mask(mask, self.size)


def _roles(objective: Objective) -> tuple[Value, list[Value]]:
    """The input that takes the image, and those that take its mask."""
    inputs, labels = objective.graph.inputs, label_uses(objective)
    images = [value for value in inputs if value.name not in labels]
    targets = [value for value in inputs if value.name in labels]
    if (
        len(images) != 1
        or not targets
        or any(len(value.shape) != 4 for value in inputs)
        or images[0].shape[1] not in (1, 3)
        or any(value.shape[1] != 1 for value in targets)
    ):
        shapes = ", ".join(f"{value.name} {value.shape}" for value in inputs)
        raise ConversionError(
            "--images and --masks need a net that takes one image, and whose loss "
            f"takes its mask. This one takes {shapes}: feed it through data layers."
        )
    return images[0], targets

"""`--images` and `--masks`: a user's own pairs, in place of the net's data layers."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from caffe2torch.errors import ConversionError, listing, printable
from caffe2torch.graph import Value
from caffe2torch.pictures import (
    find_pictures,
    read_classes,
    read_foreground,
    read_picture,
)
from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.layer import Layer
from caffe2torch.train.datasets import Samples
from caffe2torch.train.labels import LabelUse, label_uses
from caffe2torch.train.picture_lists import check_sizes, stated_size
from caffe2torch.train.settings import Settings
from caffe2torch.train.transforms import (
    Draw,
    Transform,
    planes,
    resized,
    resized_pixels,
)
from caffe2torch.training.added_losses import VOID
from caffe2torch.training.objective import Objective

_MASKS_TO_SURVEY = 64


class Pairs(Samples):
    """Pictures and masks, paired by name, and prepared as the net's data layer says."""

    def __init__(
        self, images: Path, masks: Path, objective: Objective, settings: Settings
    ) -> None:
        self.picture, self.targets = _roles(objective)
        layer = next(x for x, v in objective.graph.tops.items() if self.picture in v)
        trains = layer.phase == "train"
        super().__init__(
            layer, settings, self.picture.shape[0] if trains else 1, trains
        )
        self.names = [value.name for value in (self.picture, *self.targets)]
        self.labels = label_uses(objective)
        self.pairs = _paired(images, masks)
        self.transform = self._transform(layer)
        self.size = stated_size(layer)
        if not self.size and self.transform.mean.shape[1:] != (1, 1):
            self.size = self.transform.mean.shape[1:]
        follows_picture = layer.type.startswith("Image") and self.batch_size == 1
        if not (self.size or self.transform.crop or follows_picture):
            self.size = self.picture.shape[2:]
        surveyed = self.pairs[:: -(-len(self.pairs) // _MASKS_TO_SURVEY)]
        self.has_void = any(_shows_void(mask) for _, mask in surveyed)

    def _transform(self, layer: Layer) -> Transform:
        settings = self.settings
        if settings.mean is None and not layer.fields.has("transform_param"):
            raise ConversionError(
                f"{layer.file} does not say how its pictures are prepared. Give the "
                "mean to subtract with --mean B,G,R: 103.939,116.779,123.68 for "
                "PSPNet, or 0 for none. Add --scale if the net expects one."
            )
        if settings.mean is not None:
            for name in ("mean_file", "mean_value"):
                layer.fields.transform_param.entries.pop(name, None)
        stated = self.read_transform()
        mean = (
            stated.mean
            if settings.mean is None
            else np.reshape(settings.mean, (-1, 1, 1))
        )
        return replace(
            stated,
            mean=mean,
            scale=settings.scale or stated.scale,
            mirror=stated.mirror or (settings.mirror and self.shuffle),
        )

    def __len__(self) -> int:
        return len(self.pairs)

    def describe(self, index: int) -> str:
        return " with ".join(map(printable, self.pairs[index]))

    def read(self, index: int, draw: Draw) -> Sequence[Array]:
        image, mask = self.pairs[index]
        picture = planes(read_picture(image, self.picture.shape[1] == 3))
        prepared = self.transform.normalized(resized_pixels(picture, self.size))
        arrays = [self.transform.framed(prepared, draw, 0)]
        for target in self.targets:
            use = self.labels[target.name]
            label = self._label(mask, picture, use)
            label = self.transform.framed(label, draw, next(iter(use.ignored), 0))
            if target.shape[2:] != self.picture.shape[2:]:
                label = resized(label, target.shape[2:], nearest=True)
            arrays.append(label)
        return arrays

    def _label(self, path: Path, picture: Array, use: LabelUse) -> Array:
        if self.has_void and VOID not in use.ignored:
            raise ConversionError(
                f"the masks mark pixels to ignore with {VOID}, but the loss counts "
                f"them. Give it `ignore_label: {VOID}`."
            )
        numbered = use.classes > 2 or self.has_void
        mask = (read_classes if numbered else read_foreground)(path)[None]
        check_sizes(picture, mask)
        mask = resized(mask, self.size, nearest=numbered)
        return mask if numbered else use.from_foreground(mask)


def _roles(objective: Objective) -> tuple[Value, list[Value]]:
    """The input that takes the picture, and those that take its mask."""
    inputs, labels = objective.graph.inputs, label_uses(objective)
    pictures = [value for value in inputs if value.name not in labels]
    targets = [value for value in inputs if value.name in labels]
    if (
        len(pictures) != 1
        or not targets
        or any(len(value.shape) != 4 for value in inputs)
        or pictures[0].shape[1] not in (1, 3)
        or any(value.shape[1] != 1 for value in targets)
    ):
        shapes = ", ".join(f"{value.name} {value.shape}" for value in inputs)
        raise ConversionError(
            "--images and --masks need a net that takes one picture, and whose loss "
            f"takes its mask. This one takes {shapes}: feed it through data layers."
        )
    return pictures[0], targets


def _paired(images: Path, masks: Path) -> list[tuple[Path, Path]]:
    pictures, by_stem = find_pictures(images), defaultdict(list)
    for mask in find_pictures(masks):
        by_stem[mask.stem].append(mask)
    if not pictures:
        raise ConversionError(f"{printable(images)} holds no pictures. Check the path.")
    if odd := [path.name for path in pictures if len(by_stem[path.stem]) != 1]:
        raise ConversionError(
            f"{printable(masks)} must hold one mask for each picture, with the same "
            f"name before the extension. It has none, or several, for {listing(odd)}."
        )
    pairs = [(path, by_stem[path.stem][0]) for path in pictures]
    if pairs[0][0].samefile(pairs[0][1]):
        raise ConversionError("The pictures and the masks need a folder each.")
    return pairs


def _shows_void(mask: Path) -> bool:
    """Whether 255 means "ignore" here, not "foreground": it stands beside 1."""
    with suppress(ConversionError):  # it has colours, or is reported when it is drawn
        return set(np.unique(read_classes(mask))) - {0} == {1, VOID}
    return False

"""The data layers that read a list of image files."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from caffe2torch.commands.train.datasets import LayerSamples
from caffe2torch.commands.train.labels import LabelUse
from caffe2torch.commands.train.settings import Settings
from caffe2torch.commands.train.transforms import Draw, resized
from caffe2torch.errors import ConversionError, dimensions, printable
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.images import read_classes, read_image
from caffe2torch.formats.masks import VOID, MaskReader
from caffe2torch.net.layer import Layer
from caffe2torch.runtime.preprocessing import resize_bytes


def stated_size(layer: Layer) -> tuple[int, ...]:
    """The size to which a layer resizes its images, or () to leave them."""
    p = layer.fields.image_data_param
    if bool(p.new_height) != bool(p.new_width):
        raise layer.error("needs both new_height and new_width, or neither.")
    return (p.new_height, p.new_width) if p.new_height else ()


def check_sizes(image: Array, mask: Array) -> None:
    if image.shape[1:] != mask.shape[1:]:
        raise ConversionError(
            f"the image is {dimensions(image.shape[1:])}, but its mask is "
            f"{dimensions(mask.shape[1:])}. Make them the same size."
        )


class ImageData(LayerSamples):
    """Each line holds an image and its class number."""

    def __init__(self, layer: Layer, settings: Settings) -> None:
        p = layer.fields.image_data_param
        super().__init__(layer, settings, p.batch_size, p.shuffle)
        self.size = stated_size(layer)
        self.transform = self.transform_for(
            self.stated_preprocessing(),
            size=self.size or None,
            grayscale=not p.is_color,
        )
        self.root, self.masks = p.root_folder, list[Path]()
        self.unlabelled: list[int] = []  # the lines without a number
        self.read_list(self.lines(p.source))
        self.refuse_unread(p, layer.fields.transform_param)

    def read_list(self, lines: Mapping[int, str]) -> None:
        rows = {at: _with_number(line) for at, line in lines.items()}
        self.images = self.existing(self.root + path for path, _ in rows.values())
        self.numbers = [number or 0 for _, number in rows.values()]
        self.unlabelled = [at for at, (_, number) in rows.items() if number is None]

    def check_tops(self, needed: Collection[str]) -> None:
        if self.unlabelled and any(name in needed for name in self.names[1:2]):
            raise self._bad_line(self.unlabelled[0], "a class number after the image")

    def _bad_line(self, number: int, lack: str) -> ConversionError:
        source = self.layer.fields.image_data_param.source
        return self.layer.error(f"needs {lack} on line {number} of {source}.")

    def read_pairs(self, lines: Mapping[int, str]) -> None:
        rows = [line.split() for line in lines.values()]
        for number, row in zip(lines, rows, strict=True):
            if len(row) != 2:
                raise self._bad_line(number, "an image and a mask, without spaces,")
        found = self.existing(self.root + path for row in rows for path in row)
        self.images, self.masks = found[::2], found[1::2]

    def __len__(self) -> int:
        return len(self.images)

    def describe(self, index: int) -> str:
        files = (self.images[index], *self.masks[index : index + 1])
        return " with ".join(map(printable, files))

    def image(self, index: int) -> Array:
        return self.transform.steps.pixels(read_image(self.images[index])).numpy()

    def read(self, index: int, draw: Draw) -> Sequence[Array]:
        image = self.transform.normalized(self.image(index))
        return self.transform.framed(image, draw), np.array(self.numbers[index])


class ImageSegData(ImageData):
    """DeepLab's and PSPNet's: an image, its class numbers, and its size."""

    def read_list(self, lines: Mapping[int, str]) -> None:
        fields = self.layer.fields
        p, self.zooms = (
            fields.image_data_param,
            fields.transform_param.all("scale_factors"),
        )
        if not all(isinstance(z, int | float) and 0 < z <= 16 for z in self.zooms):
            raise self.layer.error("needs scale_factors above 0, and at most 16.")
        self.void = p.ignore_label
        if p.label_type == "PIXEL":
            self.read_pairs(lines)
        elif p.label_type == "IMAGE":
            super().read_list(lines)
        elif p.label_type == "NONE":
            super().read_list(
                {at: f"{line.split()[0]} {self.void}" for at, line in lines.items()}
            )
        else:
            raise self.layer.error("needs a label_type of PIXEL, IMAGE or NONE.")

    def read(self, index: int, draw: Draw) -> Sequence[Array]:
        image = self.image(index)
        size = image.shape[1:]
        if self.masks:
            mask = resized(read_classes(self.masks[index])[None], self.size, "nearest")
        else:
            mask = np.full((1, *size), self.numbers[index])
        check_sizes(image, mask)
        if self.zooms:
            zoom = self.zooms[int(draw.zoom * len(self.zooms))]
            zoomed = tuple(max(1, int(n * zoom)) for n in size)
            image, mask = (
                resize_bytes(image, zoomed),
                resized(mask, zoomed, "nearest"),
            )
        image = self.transform.framed(self.transform.normalized(image), draw, 0)
        mask = self.transform.framed(mask, draw, self.void)
        return image, mask, np.minimum(size, image.shape[1:]).reshape(1, 1, 2)


class ImageLabelmapData(ImageData):
    """HED's, DSS's and RCF's: an image, and a map of edges or of saliency."""

    def read_list(self, lines: Mapping[int, str]) -> None:
        raw = self.layer.fields.image_data_param.get("normalize") is False
        self.read_pairs(lines)
        self.reader = None if raw else MaskReader(self.masks, self.settings.foreground)

    def check_tops(self, needed: Collection[str]) -> None:
        if self.reader and self.labels.get(self.names[-1], LabelUse()).classes > 2:
            raise self.layer.error(
                "is read as maps of 0 and 1, but the loss takes more classes, and "
                "forks differ in how they make those. Pass --images, and --masks that "
                "hold the labels themselves."
            )

    def read(self, index: int, draw: Draw) -> Sequence[Array]:
        image, path = self.image(index), self.masks[index]
        if self.reader:
            use = self.labels.get(self.names[-1], LabelUse(ignored=(VOID,)))
            mask = use.from_mask(self.reader.read(path), self.size, soft=False)
        else:
            mask = resized(read_classes(path)[None], self.size).round()
        check_sizes(image, mask)
        image = self.transform.normalized(image)
        return [self.transform.framed(array, draw) for array in (image, mask)]


def _with_number(line: str) -> tuple[str, int | None]:
    """A path, which may hold spaces, and the number after it."""
    match = re.fullmatch(r"(.*\S)\s+(-?\d{1,9})(\.\d*)?", line)
    return (match[1], int(match[2])) if match else (line, None)

"""Results as images."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from caffe2torch.formats.arrays import Array
from caffe2torch.formats.images import Pixels

_TINT = (255, 40, 40)


def _voc_palette() -> Pixels:
    """PASCAL VOC's colours: a class's bits are dealt to R, G and B, from the top."""
    bits = np.arange(256)[:, None, None] >> np.arange(9).reshape(3, 3) & 1
    return np.asarray((bits * [[128], [64], [32]]).sum(1), np.uint8)


PALETTE = _voc_palette()


def class_image(classes: Array, count: int) -> Image.Image:
    """The pixels hold the class numbers: in a palette, or else in 16-bit grayscale."""
    if max(count - 1, classes.max()) >= len(PALETTE):
        return Image.fromarray(classes.astype(np.uint16))
    image = Image.fromarray(classes.astype(np.uint8))
    image.putpalette(PALETTE.tobytes())
    return image


def with_map(pixels: Pixels, grayscale: Pixels) -> Image.Image:
    image = Image.fromarray(pixels)
    image.paste(
        _TINT, mask=Image.fromarray(grayscale).point(lambda level: level * 3 // 5)
    )
    return image


def with_classes(pixels: Pixels, classes: Array) -> Image.Image:
    colours = Image.fromarray(PALETTE[classes % len(PALETTE)])
    return Image.blend(Image.fromarray(pixels), colours, 0.5)


def with_boxes(pixels: Pixels, boxes: Iterable[Mapping[str, Any]]) -> Image.Image:
    image = Image.fromarray(pixels)
    pen, (width, height) = ImageDraw.Draw(image), image.size
    for found in boxes:
        corners = np.clip(np.reshape(found["box"], (2, 2)), 0, (width - 1, height - 1))
        left, top, right, bottom = np.sort(corners, axis=0).ravel().tolist()
        colour = tuple(min(int(c) + 110, 255) for c in PALETTE[found["class"] % 256])
        line = max(2, max(width, height) // 400)
        pen.rectangle((left, top, right, bottom), outline=colour, width=line)
        text = f"{found.get('label', found['class'])}: {found['score']:.2f}"
        text = text.encode("ascii", "replace").decode()  # all that the font has
        _, _, length, tall = pen.textbbox((2, 1), text)
        left, top = max(min(left, width - length), 0), max(top - tall - 1, 0)
        pen.rectangle((left, top, left + length + 1, top + tall + 1), colour)
        pen.text((left + 2, top), text, "black")
    return image

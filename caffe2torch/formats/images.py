"""Images and masks, in whatever form they were saved, as arrays of bytes."""

import io
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from caffe2torch.errors import ConversionError, printable

Pixels = NDArray[np.uint8]

# Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "JPEG2000")


def find_images(folder: Path) -> list[Path]:
    """The files in a folder that are named as images, in order of name."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise ConversionError(
            f"Cannot read {printable(folder)}: {error.strerror}. Check the path."
        ) from None
    known = Image.registered_extensions()
    return [
        path
        for path in paths
        if known.get(path.suffix.lower()) in _FORMATS and not path.name.startswith(".")
    ]


def read_image(
    path: Path, colour: bool | None = True, data: bytes | None = None
) -> Pixels:
    """(H, W, 3) in RGB order, or (H, W, 1); `colour=None` leaves that to the file.

    As in Caffe, alpha is dropped. With `data`, the path only names those bytes.
    """
    image = _in_bytes(_open(path, data))
    if colour is None:
        colour = Image.getmodebase(image.mode) != "L"
    return np.atleast_3d(np.array(image.convert("RGB" if colour else "L")))


def read_classes(path: Path) -> NDArray[np.int64]:
    """A mask's class numbers as (H, W): its gray levels, or its palette indices."""
    mask = _open(path)
    if len(mask.getbands()) == 1:
        return np.array(mask).astype(np.int64)
    colours = np.array(mask.convert("RGB"))
    if (colours != colours[..., :1]).any():
        raise ConversionError(
            f"{printable(path)} holds colours, not class numbers. Save it as a "
            "grayscale or palette PNG."
        )
    return colours[..., 0].astype(np.int64)


def read_foreground(path: Path) -> NDArray[np.float32]:
    """A two-class mask as (H, W) in 0..1, from 0/1, 0..255 or palette indices alike."""
    mask = _open(path)
    palette = np.reshape(mask.getpalette() or [], (-1, 3))
    if (palette != palette[:, :1]).any():  # colours stand for classes
        return (np.array(mask) > 0).astype(np.float32)
    if mask.mode.startswith("I") and np.array(mask).max() < 256:
        mask = mask.convert("L")
    layers = np.array(_in_bytes(mask).convert("RGBA"))
    values, alpha = layers[..., :3].max(axis=2), layers[..., 3]
    if np.ptp(alpha) and not np.ptp(values):  # a cut-out
        values = alpha
    return np.asarray(values / (255 if values.max() > 1 else 1), np.float32)


def _open(path: Path, data: bytes | None = None) -> Image.Image:
    try:
        source = path if data is None else io.BytesIO(data)
        with Image.open(source, formats=_FORMATS) as image:
            return ImageOps.exif_transpose(image) or image.copy()
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConversionError(
            f"Cannot read the image {printable(path)}: {cause}. Replace or remove it."
        ) from None


def _in_bytes(image: Image.Image) -> Image.Image:
    """Eight bits a channel. Pillow itself would clip 16-bit grayscale, not scale it."""
    if image.mode.startswith("I"):
        return Image.fromarray((np.array(image) >> 8).clip(0, 255).astype(np.uint8))
    return image.convert("RGBA") if image.mode == "P" else image

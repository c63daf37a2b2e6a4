"""Images and class masks, in whatever form they were saved, as arrays.

`masks.py` reads masks of two classes, and `pairing.py` finds an image's mask.
"""

import io
import os
import struct
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from caffe2torch.errors import ConversionError

Pixels = NDArray[np.uint8]

# Pillow would hand some other formats to outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM", "GIF", "JPEG2000")
_JPEG_START, _JPEG_END = b"\xff\xd8", b"\xff\xd9"
_UPRIGHT = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def is_image_name(path: Path) -> bool:
    return Image.registered_extensions().get(path.suffix.lower()) in _FORMATS


def find_images(
    folder: Path, deep: bool = False, outside: Collection[Path] = ()
) -> list[Path]:
    """The files in a folder that are named as images, in order of name.

    `deep` adds those of its subfolders, except for the ones that are `outside`.
    """
    found, waiting = [], [folder]
    seen = {os.path.realpath(path) for path in (folder, *outside)}
    while waiting:
        try:
            entries = sorted(os.scandir(waiting.pop()), key=lambda entry: entry.name)
        except OSError as error:
            raise ConversionError(
                f"Cannot read {error.filename}: {error.strerror}. Check the path."
            ) from None
        for path in (Path(entry) for entry in entries if entry.name[0] != "."):
            if not os.path.isdir(path):
                found += [path] * is_image_name(path)
            elif deep and (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                waiting.append(path)
    return sorted(found)


def read_image(
    path: Path, colour: bool | None = True, data: bytes | None = None
) -> Pixels:
    """(H, W, 3) in RGB order, or (H, W, 1); `colour=None` leaves that to the file.

    As in Caffe, alpha is dropped. With `data`, the path only names those bytes.
    """
    image = in_bytes(open_image(path, data), path)
    if colour is None:
        colour = Image.getmodebase(image.mode) != "L"
    return np.atleast_3d(np.array(image.convert("RGB" if colour else "L")))


def read_classes(path: Path) -> NDArray[np.int64]:
    """A mask's class numbers as (H, W): the indices of a colour palette, or else the
    gray levels that it shows, as `cv::imread` gives them.
    """
    mask = open_image(path)
    if mask.mode[0] in "LIF" or has_class_palette(mask):
        values = np.atleast_3d(np.asarray(mask))[..., 0]
        if mask.mode == "F" and (values % 1 != 0).any():
            raise ConversionError(
                f"{path} holds fractions, not class numbers. Save it as a PNG."
            )
        return values.astype(np.int64)
    colours = np.asarray(in_bytes(mask, path).convert("RGB"))
    if (colours != colours[..., :1]).any():
        raise ConversionError(
            f"{path} holds colours, not class numbers. Save it as a grayscale or "
            "palette PNG."
        )
    return colours[..., 0].astype(np.int64)


def has_class_palette(mask: Image.Image) -> bool:
    """Whether its indices are class numbers. Saving a GIF renumbers them."""
    if mask.mode != "P" or mask.format == "GIF":
        return False
    palette = np.reshape(mask.getpalette() or [], (-1, 3))
    return bool((palette != palette[:, :1]).any())


def open_image(path: Path, data: bytes | None = None) -> Image.Image:
    """Decoded and upright, in the file's own mode."""
    try:
        image = _decoded(path.read_bytes() if data is None else data)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, UnidentifiedImageError):
            cause = "it is damaged, or of no known format"
        raise ConversionError(
            f"Cannot read the image {path}: {cause}. Replace or remove it."
        ) from None
    # Pillow's own function for this writes the tags back, and fails on damaged ones.
    with suppress(LookupError, OSError, ValueError, SyntaxError, struct.error):
        return image.transpose(_UPRIGHT[image.getexif()[ExifTags.Base.Orientation]])
    return image


def _decoded(data: bytes) -> Image.Image:
    def load(content: bytes) -> Image.Image:
        image = Image.open(io.BytesIO(content), formats=_FORMATS)
        image.load()
        return image

    try:
        return load(data)
    except OSError:
        if not data.startswith(_JPEG_START):
            raise
        # If only the end marker is missing, no pixel depends on what comes before it.
        body = data.rstrip(b"\xff")
        plain, padded = (load(body + more + _JPEG_END) for more in (b"", b"\x5a" * 64))
        if plain.tobytes() != padded.tobytes():
            raise
        return plain


def in_bytes(image: Image.Image, path: Path) -> Image.Image:
    """Eight bits a channel. Pillow itself would clip wider values, not scale them."""
    if image.mode[0] not in "IF":
        return image.convert("RGBA") if image.mode == "P" else image
    values = np.asarray(image)
    low, high = values.min(), values.max()
    if image.mode == "F" and 0 <= low <= high <= 1:
        values = np.rint(values * 255)
    elif image.mode != "F" and low >= 0 and 255 < high < 1 << 16:
        values = values >> 8
    elif not 0 <= low <= high <= 255 or (values % 1).any():
        raise ConversionError(
            f"{path} holds values from {low:g} to {high:g}, so its white is not "
            "known. Save it with 8 or 16 bits, or as floats in 0..1."
        )
    return Image.fromarray(values.astype(np.uint8))

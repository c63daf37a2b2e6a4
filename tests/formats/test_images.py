"""Images and masks come out the same, however they were saved."""

import numpy as np
import pytest
from PIL import Image

from caffe2torch import ConversionError
from caffe2torch.formats.images import (
    find_images,
    read_classes,
    read_foreground,
    read_image,
)

SHAPE = np.uint8([[0, 1, 1], [0, 0, 1]])
GREY = SHAPE * 200


def saved(tmp_path, image, name="a.png", **options):
    image.save(tmp_path / name, **options)
    return tmp_path / name


def indexed(indices, palette):
    image = Image.fromarray(indices).convert("P")
    image.putpalette(palette)
    return image


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "CMYK", "16-bit"])
def test_every_mode_gives_the_same_pixels(tmp_path, mode):
    wide = Image.fromarray(GREY.astype(np.uint16) * 257)
    image = wide if mode == "16-bit" else Image.fromarray(GREY).convert(mode)
    path = saved(tmp_path, image, "a.tif" if mode == "CMYK" else "a.png")
    assert np.array_equal(read_image(path), np.dstack([GREY] * 3))
    assert np.array_equal(read_image(path, colour=False), GREY[..., None])


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    path = saved(tmp_path, Image.fromarray(GREY), exif=exif)
    assert np.array_equal(read_image(path, None)[..., 0], np.rot90(GREY, -1))


@pytest.mark.parametrize(
    "mask",
    [
        Image.fromarray(SHAPE),
        Image.fromarray(SHAPE * 255),
        Image.fromarray(SHAPE > 0),
        Image.fromarray(SHAPE.astype(np.uint16)),
        Image.fromarray(SHAPE.astype(np.uint16) * 65535),
        Image.fromarray(np.dstack([SHAPE * 255, SHAPE * 0, SHAPE * 0])),
        Image.fromarray(np.dstack([SHAPE * 0] * 3 + [SHAPE * 255])),
        indexed(SHAPE, [0, 0, 0, 128, 0, 0]),
        indexed(1 - SHAPE, [255, 255, 255, 0, 0, 0]),
    ],
)
def test_two_class_masks_are_alike(tmp_path, mask):
    assert np.array_equal(read_foreground(saved(tmp_path, mask)), SHAPE)


def test_class_numbers_are_indices_and_never_colours(tmp_path):
    mask = indexed(SHAPE * 2, [0, 0, 0, 128, 0, 0, 0, 128, 0])
    assert np.array_equal(read_classes(saved(tmp_path, mask)), SHAPE * 2)
    with pytest.raises(ConversionError, match="holds colours"):
        read_classes(saved(tmp_path, mask.convert("RGB")))


def test_only_images_are_found_and_a_broken_one_is_named(tmp_path):
    for name in ("b.JPG", "a.png", ".hidden.png", "notes.txt"):
        (tmp_path / name).write_text("no image")
    assert [path.name for path in find_images(tmp_path)] == ["a.png", "b.JPG"]
    with pytest.raises(ConversionError, match="a.png"):
        read_image(tmp_path / "a.png")

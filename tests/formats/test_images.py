"""Images and masks come out the same, however they were saved."""

import numpy as np
import pytest
from PIL import Image

from caffe2torch import ConversionError
from caffe2torch.formats.images import (
    find_images,
    read_classes,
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


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("tag", [b"\x01\x0a\0\5\0\0\0\1", b"\x01\x1a\0\5\0\0\0\4"])
def test_a_damaged_tag_does_not_hide_the_rotation(tmp_path, tag):
    turned = b"\x01\x12\0\3\0\0\0\1\0\6\0\0"
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\2" + turned + tag + b"\0\0\0\x26" + bytes(4)
    exif += b"\0\0\0\x48\0\0\0\1" * 4
    path = saved(tmp_path, Image.fromarray(GREY), "a.jpg", exif=exif)
    assert read_image(path).shape == (3, 2, 3)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(tmp_path, progressive):
    noise = np.random.RandomState(0).randint(256, size=(40, 40, 3), dtype="u1")
    path = saved(tmp_path, Image.fromarray(noise), "a.jpg", progressive=progressive)
    pixels, data = read_image(path), path.read_bytes()
    for cut in (1, 2):
        assert np.array_equal(read_image(path, data=data[:-cut]), pixels)
    with pytest.raises(ConversionError, match="a.jpg.*truncated"):
        read_image(path, data=data[:-100])


def test_wide_values_are_scaled_or_refused(tmp_path):
    for values in (np.float32(GREY / 255), np.float32(GREY), np.int32(GREY)):
        path = saved(tmp_path, Image.fromarray(values), "a.tif")
        assert np.array_equal(read_image(path, None)[..., 0], GREY)
    for values in (np.float32(GREY / 150), np.float32(SHAPE) - 1, np.int32(GREY) << 16):
        with pytest.raises(ConversionError, match="white is not known"):
            read_image(saved(tmp_path, Image.fromarray(values), "a.tif"))


def test_gray_classes_are_the_levels_shown(tmp_path):
    gif = saved(tmp_path, Image.fromarray(SHAPE * 3), "a.gif")
    assert np.array_equal(read_classes(gif), SHAPE * 3)
    one_bit = saved(tmp_path, Image.fromarray(SHAPE > 0))
    assert np.array_equal(read_classes(one_bit), SHAPE * 255)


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

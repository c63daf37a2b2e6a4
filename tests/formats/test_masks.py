"""Masks of two classes mean the same however they were saved, or else we ask."""

import numpy as np
import pytest
from PIL import Image

from caffe2torch import ConversionError
from caffe2torch.formats.masks import MaskReader
from caffe2torch.formats.pairing import paired
from support import FIXTURES

SHAPE = np.uint8([[0, 1, 1], [0, 0, 1]])
CORNER = np.uint8([[1, 0, 0], [0, 0, 0]])


def indexed(indices, palette):
    image = Image.fromarray(indices).convert("P")
    image.putpalette(palette)
    return image


@pytest.fixture
def read(tmp_path):
    def read(*masks, suffix=".png", foreground=None):
        """The first of a set."""
        paths = [tmp_path / f"{n}{suffix}" for n in range(len(masks))]
        for mask, path in zip(masks, paths, strict=True):
            (Image.fromarray(mask) if isinstance(mask, np.ndarray) else mask).save(path)
        return MaskReader(paths, foreground).read(paths[0])

    return read


@pytest.mark.parametrize(
    ("mask", "suffix"),
    [
        *((SHAPE * level, ".png") for level in (1, 3, 100, 128, 255)),
        *((SHAPE.astype("u2") * level, ".png") for level in (1, 1000, 65535)),
        (SHAPE > 0, ".png"),
        (SHAPE * 7, ".gif"),
        (SHAPE.astype("f4"), ".tif"),
        (np.dstack([SHAPE * 255, SHAPE * 0, SHAPE * 0]), ".png"),
        (np.dstack([SHAPE * 255, SHAPE * 0, SHAPE * 0]), ".gif"),
        (np.dstack([SHAPE * 0] * 3 + [SHAPE * 255]), ".png"),
        (np.dstack([CORNER * 99, SHAPE + 7, SHAPE * 0, SHAPE * 255]), ".png"),
        (indexed(SHAPE, [0, 0, 0, 128, 0, 0]), ".png"),
        (indexed(SHAPE * np.uint8([1, 1, 2]), [0, 0, 0, 9, 0, 0, 0, 9, 0]), ".png"),
        (indexed(1 - SHAPE, [255, 0, 0, 0, 0, 0]), ".png"),
        (indexed(1 - SHAPE, [255, 255, 255, 0, 0, 0]), ".png"),
    ],
)
def test_two_class_masks_are_alike(read, mask, suffix):
    found = read(mask, suffix=suffix)
    assert np.array_equal(found.share, SHAPE) and found.void is None


def test_255_beside_1_is_void_throughout_the_set(read):
    found = read(SHAPE + CORNER * 255)
    assert np.array_equal(found.foreground, SHAPE)
    assert np.array_equal(found.void, CORNER)
    empty = read(CORNER * 255, SHAPE + CORNER * 255)
    assert not empty.foreground.any() and np.array_equal(empty.void, CORNER)


def test_stray_grays_in_a_black_and_white_set_are_levels(read):
    for stray in (1, 100):
        found = read(SHAPE * 255 + CORNER * stray, SHAPE * 255, SHAPE * 255)
        assert np.array_equal(found.foreground, SHAPE) and found.void is None


def test_soft_edges_stay_soft(read):
    soft = np.uint8([[0, 40, 128], [129, 200, 255]])
    assert np.array_equal(read(soft).levels, soft)
    assert np.array_equal(read(soft).foreground, soft > 128)


@pytest.mark.parametrize(
    ("mask", "values", "foreground"),
    [
        (SHAPE + 1, "1, 2", {2}),
        (SHAPE * 2 + CORNER, "0, 1, 2", {2}),
        (SHAPE * 100 + CORNER * 255, "0, 100, 255", {100}),
        (np.dstack([SHAPE * 0 + 255] + [255 - SHAPE * 255] * 2), "76, 255", {76}),
    ],
)
def test_doubt_names_the_values_and_the_option(read, mask, values, foreground):
    with pytest.raises(ConversionError, match=f"0.png.* {values}, .*--foreground"):
        read(mask)
    assert np.array_equal(read(mask, foreground=foreground).share, SHAPE)


def test_a_foreground_may_be_black_but_not_absent(read):
    found = read(255 - SHAPE * 255, foreground={0})
    assert np.array_equal(found.share, SHAPE) and found.void is None
    with pytest.raises(ConversionError, match="hold 1, 2"):
        read(SHAPE + 1, foreground={3})


def made(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return [folder / name for name in names]


def test_images_and_masks_may_share_a_folder(tmp_path):
    files = made(tmp_path, "a.jpg", "a.png", "b/a.JPG", "b/a.bmp")
    assert paired(tmp_path, tmp_path) == [tuple(files[:2]), tuple(files[2:])]
    made(tmp_path, "c.jpg")
    with pytest.raises(ConversionError, match="none for 'c'"):
        paired(tmp_path, tmp_path)


def test_masks_may_lie_in_the_images_folder_but_not_be_the_images(tmp_path):
    files = made(tmp_path, "a.png", "gt/a.png")
    assert paired(tmp_path, tmp_path / "gt") == [tuple(files)]
    with pytest.raises(ConversionError, match="a folder each"):
        paired(tmp_path / "gt", tmp_path / "gt")


def test_a_photograph_is_no_mask_but_a_coloured_jpeg_is(read):
    with pytest.raises(ConversionError, match="not swapped"):
        read(Image.open(FIXTURES / "demo/images/0.png"))
    disc = np.hypot(*np.mgrid[-40:40, -40:40]) < 30
    found = read(np.uint8(disc[..., None] * [255, 0, 0]), suffix=".jpg")
    assert (found.foreground == disc).mean() > 0.97

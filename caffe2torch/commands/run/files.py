"""Which images there are, and where the result of each one goes."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from caffe2torch.errors import ConversionError
from caffe2torch.formats.files import open_file
from caffe2torch.formats.images import find_images
from caffe2torch.formats.pairing import is_pair, masks_by_name, name_in, without_masks
from caffe2torch.formats.recognition import recognise
from caffe2torch.formats.writing import LEDGER_FILE, OwnFiles, identity

IMAGE, JSON, ARRAYS, OVERLAY = ".png", ".json", ".npz", ".overlay.jpg"
_LISTS = (".txt", ".lst", ".list")
_ENDINGS = ("", ".jpg", ".png", ".jpeg", ".JPG", ".JPEG", ".bmp")  # for a bare name


class ImageJob(NamedTuple):
    image: Path
    stem: str  # of its results: its path below the folder given, less the extension
    mask: Path | None = None


def list_jobs(
    paths: Sequence[Path], out: Path | None, masks: Path | None
) -> list[ImageJob]:
    """A job for each image. A name that is taken gets a number: a, a-2, a-3."""
    names: dict[Path, str] = {}
    for path in paths:
        for image, name in _named_images(path, out, masks):
            names.setdefault(image, name)
    if not names:
        raise ConversionError(f"There are no images in {paths[0]}. Check the path.")
    partners = {}
    if masks:
        by_name = masks_by_name(
            masks, outside=[*filter(os.path.isdir, paths), *filter(None, [out])]
        )
        names = {
            image: names[image] for image in without_masks(names, by_name.values())
        }
        if not (partners := _partners(names, by_name)):
            raise ConversionError(
                f"{masks} has no mask with the stem of any image. Check --masks."
            )
    # Some file systems do not tell upper case from lower.
    taken = {name.casefold() for name in names.values()}
    counts: Counter[str] = Counter()
    jobs = []
    for image, name in names.items():
        stem, key = name, name.casefold()
        counts[key] += 1
        if counts[key] > 1:
            while f"{key}-{counts[key]}" in taken:
                counts[key] += 1
            stem = f"{stem}-{counts[key]}"
        jobs.append(ImageJob(image, stem, partners.get(image)))
    return jobs


def _named_images(
    path: Path, out: Path | None, masks: Path | None
) -> list[tuple[Path, str]]:
    if os.path.isdir(path):
        outside = list(filter(None, (out, masks)))
        folder, images = path, find_images(path, deep=True, outside=outside)
        images = _without_results(images, folder, out)
    elif path.suffix.lower() in _LISTS and (images := list(_listed(path))):
        folder = Path(os.path.commonpath([image.parent for image in images]))
    else:
        return [(path, path.stem)] * (path.suffix.lower() not in _LISTS)
    return [(image, name_in(folder, image)) for image in images]


def _without_results(images: list[Path], folder: Path, out: Path | None) -> list[Path]:
    """Earlier results are no images, unless their own folder is the one to run on."""
    places = {
        folder / parent for one in images for parent in one.relative_to(folder).parents
    }
    if not (out and identity(out) == identity(folder)):
        places.discard(folder)
    ledgers = [OwnFiles(x, "run") for x in places if os.path.exists(x / LEDGER_FILE)]
    return [
        image
        for image in images
        if not any(
            files.owns(image.relative_to(files.folder).as_posix())
            for files in ledgers
            if files.folder in image.parents
        )
    ]


def _listed(path: Path) -> Iterator[Path]:
    """The image that each line starts with, beside the list or else from here."""
    recognise(file := open_file(path))  # which names UTF-16
    text = str(file.data, "utf-8-sig", "surrogateescape").replace("\\", "/")
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line or line[0] == "#":
            continue
        # A mask or a class may follow the path. DeepLab's lists start theirs with "/".
        starts = line, line.rsplit(maxsplit=1)[0], line.split()[0]
        places = (
            os.path.join(folder, relative + ending)
            for ending in _ENDINGS
            for start in starts
            for relative in (start, start.lstrip("/"))
            for folder in (path.parent, "")
        )
        if not (found := next(filter(os.path.isfile, places), None)):
            raise ConversionError(
                f"{file.at(number)}: there is no image {line[:200]!r}, beside the list "
                "or from here. Run the command in the folder that its paths start from."
            )
        yield Path(os.path.abspath(found))


def _partners(names: dict[Path, str], masks: dict[str, Path]) -> dict[Path, Path]:
    """A mask has its image's name, or the same stem in a folder without subfolders."""
    partners, owners = {}, dict[Path, Path]()
    for image, name in names.items():
        mask = masks.get(name) or masks.get(image.stem)
        if mask and is_pair(image, mask):
            if (other := owners.setdefault(mask, image)).parent != image.parent:
                raise ConversionError(
                    f"{other} and {image} would be scored against one mask. Run each "
                    "folder with its own --masks."
                )
            partners[image] = mask
    return partners

"""Which images there are, and where the result of each one goes."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from caffe2torch.errors import ConversionError
from caffe2torch.formats.images import find_images
from caffe2torch.formats.writing import writing

IMAGE, JSON, ARRAYS, OVERLAY = ".png", ".json", ".npz", ".overlay.jpg"


class ImageJob(NamedTuple):
    image: Path
    stem: str  # of its results


def list_jobs(paths: Sequence[Path]) -> list[ImageJob]:
    """A job for each image. A stem that is taken gets a number: a, a-2, a-3."""
    found = (
        image
        for path in paths
        for image in (find_images(path) if os.path.isdir(path) else [path])
    )
    images = list(dict.fromkeys(found))
    if not images:
        raise ConversionError(
            f"There are no images in {paths[0]}. Subfolders are not searched, so "
            "name them."
        )
    # Some file systems do not tell upper case from lower.
    taken = {image.stem.casefold() for image in images}
    counts: Counter[str] = Counter()
    jobs = []
    for image in images:
        stem, key = image.stem, image.stem.casefold()
        counts[key] += 1
        if counts[key] > 1:
            while f"{key}-{counts[key]}" in taken:
                counts[key] += 1
            stem = f"{stem}-{counts[key]}"
        jobs.append(ImageJob(image, stem))
    return jobs


def masks_by_stem(folder: Path, jobs: Iterable[ImageJob]) -> dict[str, Path]:
    """Where a mask was saved in several formats, the PNG counts."""
    ordered = sorted(find_images(folder), key=lambda mask: mask.suffix == IMAGE)
    masks = {mask.stem: mask for mask in ordered}
    first: dict[str, Path] = {}
    for image, _ in jobs:
        other = first.setdefault(image.stem, image)
        if other.parent != image.parent:
            raise ConversionError(
                f"{other} and {image} would be scored against one mask. Run each "
                "folder with its own --masks."
            )
    if masks.keys().isdisjoint(first):
        raise ConversionError(
            f"{folder} has no mask with the stem of any image. Check --masks."
        )
    return masks


def prepare_folder(out: Path, names: Iterable[str], inputs: Iterable[Path]) -> None:
    """Make the folder, unless one of these files in it would replace an input."""
    precious = set(map(_identity, inputs)) - {None}
    for name in names:
        if _identity(out / name) in precious:
            raise ConversionError(
                f"A result would replace {out / name}, which is an input. Choose "
                "another folder with -o."
            )
    with writing(out):
        out.mkdir(parents=True, exist_ok=True)


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name and link of one file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino

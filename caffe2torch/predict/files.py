"""Which pictures there are, and where the result of each one goes."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

from caffe2torch.errors import ConversionError
from caffe2torch.pictures import find_pictures

PICTURE, JSON, ARRAYS, OVERLAY = ".png", ".json", ".npz", ".overlay.jpg"


class Job(NamedTuple):
    picture: Path
    stem: str  # of its results


def list_jobs(paths: Sequence[Path]) -> list[Job]:
    """A job for each picture. A stem that is taken gets a number: a, a-2, a-3."""
    found = (
        picture
        for path in paths
        for picture in (find_pictures(path) if os.path.isdir(path) else [path])
    )
    pictures = list(dict.fromkeys(found))
    if not pictures:
        raise ConversionError(
            f"There are no pictures in {paths[0]}. Subfolders are not searched, so "
            "name them."
        )
    # Some file systems do not tell upper case from lower.
    taken = {picture.stem.casefold() for picture in pictures}
    counts: Counter[str] = Counter()
    jobs = []
    for picture in pictures:
        stem, key = picture.stem, picture.stem.casefold()
        counts[key] += 1
        if counts[key] > 1:
            while f"{key}-{counts[key]}" in taken:
                counts[key] += 1
            stem = f"{stem}-{counts[key]}"
        jobs.append(Job(picture, stem))
    return jobs


def masks_by_stem(folder: Path, jobs: Iterable[Job]) -> dict[str, Path]:
    """Where a mask was saved in several formats, the PNG counts."""
    ordered = sorted(find_pictures(folder), key=lambda mask: mask.suffix == PICTURE)
    masks = {mask.stem: mask for mask in ordered}
    first: dict[str, Path] = {}
    for picture, _ in jobs:
        other = first.setdefault(picture.stem, picture)
        if other.parent != picture.parent:
            raise ConversionError(
                f"{other} and {picture} would be scored against one mask. Run each "
                "folder with its own --masks."
            )
    if masks.keys().isdisjoint(first):
        raise ConversionError(
            f"{folder} has no mask with the stem of any picture. Check --masks."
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
    with _writing(out):
        out.mkdir(parents=True, exist_ok=True)


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A file that appears only once it is complete."""
    scratch = path.with_name(f".caffe2torch-{os.urandom(8).hex()}")
    with _writing(path):
        try:
            with scratch.open("xb") as file:
                yield file
            scratch.replace(path)
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConversionError(
            f"Cannot write {path}: {error.strerror or error}. Make room, or choose "
            "another folder with -o."
        ) from None


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name and link of one file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino

"""Which mask belongs to which image: the one of the same name, less the extension."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from caffe2torch.errors import ConversionError, listing
from caffe2torch.formats.images import find_images
from caffe2torch.formats.writing import identity

_LIKELY_MASK = {".png": 2, ".jpg": 0, ".jpeg": 0}  # any other format lies between


def name_in(folder: Path, path: Path) -> str:
    """What an image shares with its mask: `a/b` for `FOLDER/a/b.jpg`."""
    return path.relative_to(folder).with_suffix("").as_posix()


def masks_by_name(folder: Path, outside: Collection[Path] = ()) -> dict[str, Path]:
    """The masks or maps in a folder and below. Of `x.jpg` and `x.png`, the PNG."""
    groups = defaultdict(list)
    for path in find_images(folder, deep=True, outside=outside):
        groups[name_in(folder, path)].append(path)
    for paths in groups.values():
        paths.sort(key=_likelihood, reverse=True)
        if len(paths) > 1 and _likelihood(paths[0]) == _likelihood(paths[1]):
            raise ConversionError(
                f"{paths[0]} and {paths[1]} have one name. Move one of them away."
            )
    return {name: paths[0] for name, paths in groups.items()}


def without_masks(images: Iterable[Path], masks: Iterable[Path]) -> list[Path]:
    """For a folder that holds both, as DSS ships them. A lone JPEG is an image."""
    known = {identity(mask) for mask in masks if _likelihood(mask)} - {None}
    listed = list(images)
    found = [path for path in listed if identity(path) not in known]
    if listed and not found:
        raise ConversionError(
            f"{listed[0]} would be its own mask. The images and the masks need a "
            "folder each, unless they differ in format, as x.jpg and x.png do."
        )
    return found


def is_pair(image: Path, mask: Path | None) -> bool:
    return mask is not None and identity(image) != identity(mask)


def paired(images: Path, masks: Path) -> list[tuple[Path, Path]]:
    """Each image in a folder and below, with its mask. Both may be one folder."""
    by_name = masks_by_name(masks, outside=[images])
    found = find_images(images, deep=True, outside=[masks])
    if not (found := without_masks(found, by_name.values())):
        raise ConversionError(f"{images} holds no images. Check the path.")
    names = {path: name_in(images, path) for path in found}
    if odd := [n for path, n in names.items() if not is_pair(path, by_name.get(n))]:
        raise ConversionError(
            f"{masks} must hold one mask for each image, with the same name before "
            f"the extension. It has none for {listing(odd)}."
        )
    return [(path, by_name[name]) for path, name in names.items()]


def _likelihood(path: Path) -> int:
    return _LIKELY_MASK.get(path.suffix.lower(), 1)

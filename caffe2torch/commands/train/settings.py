"""What a user can ask of a training job, beside the options of its conversion."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from caffe2torch.errors import ConversionError
from caffe2torch.formats.files import locate
from caffe2torch.options import ImageOptions


@dataclass(frozen=True, kw_only=True)
class Settings(ImageOptions):
    """The options of `caffe2torch train`, whose help describes them."""

    weights: Path | None = None
    folder: Path | None = None
    resume: bool = False
    snapshot: Path | None = None
    paths: Mapping[str, str] = field(default_factory=dict)
    images: Path | None = None
    masks: Path | None = None
    test_images: Path | None = None
    test_masks: Path | None = None
    mirror: bool = False
    batch_size: int | None = None
    max_iter: int | None = None
    seed: int | None = None
    device: str | None = None
    workers: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        for prefix, images, masks in (
            ("--", self.images, self.masks),
            ("--test-", self.test_images, self.test_masks),
        ):
            if bool(images) != bool(masks):
                raise ConversionError(f"Give both {prefix}images and {prefix}masks.")
        if not self.images and (self.image_flags or self.mirror):
            raise ConversionError(
                "--preset, --mean, --mirror and their like go with --images. For the "
                "net's own data, edit its transform_param."
            )

    def find(self, path: str, folder: Path) -> Path:
        """Where a path from a file in that folder leads, after the `--path` rules."""
        for old in sorted(self.paths, key=len, reverse=True):
            start = old.rstrip("/\\")
            rest = path[len(start) :]
            if path.startswith(start) and rest[:1] in ("", "/", "\\"):
                inner = rest.replace("\\", "/").lstrip("/")
                return Path(os.path.normpath(self.paths[old]), inner)
        return locate(path, folder)

"""What a user can ask of a training job, beside the options of its conversion."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from caffe2torch.commands.train.paths import Paths
from caffe2torch.errors import ConversionError, did_you_mean
from caffe2torch.options import ImageOptions

OPTIMIZERS = ("adamw", "sgd")
SCHEDULES = ("poly", "cosine", "constant")
AUGMENTATIONS = ("mirror", "crop", "colour")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """What takes the place of a solver file, for a converted folder."""

    optimizer: str = "adamw"
    learning_rate: float | None = None  # by default, it is fitted to the net
    weight_decay: float | None = None  # by default, the optimizer's usual one
    schedule: str = "poly"
    warmup: float = 0.05  # as a share of the iterations
    epochs: int = 20
    augment: Collection[str] = AUGMENTATIONS

    def __post_init__(self) -> None:
        for name in set(self.augment).difference(AUGMENTATIONS):
            raise ConversionError(
                f"--augment takes {', '.join(AUGMENTATIONS)} or none, not {name!r}."
                + did_you_mean(name, AUGMENTATIONS)
            )
        for name in ("learning_rate", "weight_decay", "warmup"):
            if not 0 <= (getattr(self, name) or 0) < math.inf:
                raise ConversionError(f"{flag(name)} takes a number of 0 or more.")


@dataclass(frozen=True, kw_only=True)
class Settings(ImageOptions):
    """The options of `caffe2torch train`, whose help describes them."""

    weights: Path | None = None
    folder: Path | None = None
    force: bool = False
    resume: bool = False
    snapshot: Path | None = None
    paths: Paths = field(default_factory=Paths)
    images: Path | None = None
    masks: Path | None = None
    test_images: Path | None = None
    test_masks: Path | None = None
    foreground: Collection[int] | None = None
    first_class: int = 0
    mirror: bool = False
    batch_size: int | None = None
    max_iter: int | None = None
    test_interval: int | None = None
    snapshot_interval: int | None = None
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

    @property
    def image_options(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(ImageOptions)}


def flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"

"""Preprocessing as data, in whose terms the manifest and the presets are written."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from typing import Any

from caffe2torch.errors import dimensions
from caffe2torch.formats.arrays import Array

MEAN_FILE = "mean.npy"
NO_SIZE = "the prototxt's input size is only a placeholder"
HOW_TO_TELL = "Give --preset, or --mean or --mean-file, --scale and --rgb as they apply"


@dataclass(frozen=True, eq=False)
class Steps:
    """The arguments of the runtime's `Preprocessing`, which explains them."""

    mean: tuple[float, ...] | Array = (0.0,)
    scale: float = 1.0
    rgb: bool = False
    grayscale: bool = False
    size: tuple[int, int] | None = None
    fit: str = "stretch"
    frame: tuple[int, int] | None = None
    base: int | None = None
    fewest: bool = False
    resampling: str = "bilinear"
    antialias: bool = False
    rounded: bool = True
    pyramid: tuple[float, ...] = ()


@dataclass(frozen=True, eq=False)
class PreprocessingSpec(Steps):
    sources: tuple[str, ...] = ()  # where the mean, scale and channel order are from
    doubt: str = ""  # why the prototxt does not settle them
    every_input: bool = False  # all of the net's inputs take the image
    outputs: tuple[str, ...] = ()  # the blobs whose maps are averaged
    every_output: bool = False
    mirror: bool = False  # add the logits of the mirrored input
    multi_label: bool = False  # each channel is a map of its own
    foreground: bool = False  # the map is all classes but the first
    levels: tuple[float, float] | None = None  # the values of black and white
    back: dict[str, Any] | None = None  # how maps are resized, if not as the image is
    blur: bool = False
    stretch: str | None = None  # "min-max" or "max"; with "-first", before resizing
    inverted: bool = False  # saved with black for 1

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "PreprocessingSpec":
        """From JSON values."""
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value
            for key, value in record.items()
        }
        return cls(**values)

    def record(self) -> dict[str, Any]:
        """JSON values, without those at their default. A mean image is only named."""
        return self._changed(PreprocessingSpec, MEAN_FILE)

    def steps(self, mean_image: object) -> dict[str, Any]:
        """The arguments of `Preprocessing`, with this for a mean that is an image."""
        return self._changed(Steps, mean_image)

    def _changed(self, of: type[Steps], mean_image: object) -> dict[str, Any]:
        values = {**vars(self), "mean": self.mean_values}
        changed = {
            f.name: values[f.name] for f in fields(of) if values[f.name] != f.default
        }
        return changed if self.mean_values else {**changed, "mean": mean_image}

    @property
    def mean_values(self) -> tuple[float, ...]:
        """None of them if the mean is an image."""
        return self.mean if isinstance(self.mean, tuple) else ()

    @property
    def is_known(self) -> bool:
        return bool(self.sources) and not self.doubt

    @property
    def is_preset(self) -> bool:
        return any(source.startswith("--preset") for source in self.sources)

    def describe(self) -> str:
        if not self.is_known:
            return f"not known: {self.doubt or 'the prototxt does not say'}"
        return f"{', '.join(self._phrases())} (from {', '.join(self.sources)})"

    def _phrases(self) -> Iterator[str]:
        yield "grayscale" if self.grayscale else "RGB" if self.rgb else "BGR"
        if not self.mean_values:
            yield "minus a mean image"
        elif any(self.mean_values):
            means = self.mean_values[:: -1 if self.rgb else 1]
            yield f"minus ({', '.join(f'{mean:g}' for mean in means)})"
        else:
            yield "no mean"
        if self.scale != 1:
            yield f"times {self.scale:g}"
        size, frame = dimensions(self.size or ()), dimensions(self.frame or ())
        stretched = f"{self.resampling} to {size}" if self.size else "at its own size"
        if self.base:
            yield f"long side {self.base + 1}"
        yield {
            "stretch": stretched,
            "crop": f"the central {size} of {frame}" if self.frame else stretched,
            "within": f"fitted into {size}",
            "pad": f"padded to {size}",
            "letterbox": f"centred on black in {size}",
            "windows": f"{'mirrored ' * self.mirror}windows of {size}",
        }[self.fit]
        yield from (f"and again at {share:g} of that" for share in self.pyramid)

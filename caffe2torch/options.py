"""What a user can ask of a conversion."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, Literal, get_args

from caffe2torch.errors import ConversionError, did_you_mean

PHASES = ("test", "train")
EXTRA_LOSSES = ("iou", "edge")
# What an output can be taken as.
TakenAs = Literal["map", "classes", "scores", "image", "raw"]
TAKEN_AS: tuple[TakenAs, ...] = get_args(TakenAs)
ORIGINAL = "original"
MOST_SIDE = 1 << 14


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """Each one overrides that part of the preset, or of the net's `transform_param`.

    Attributes:
        preset: The name of a published model's preprocessing, such as "pspnet".
        mean: What is subtracted: one number, or three in B, G, R order.
        mean_file: A mean image to subtract: a binaryproto or an npy file.
        scale: What multiplies the pixels, after the mean is subtracted.
        rgb: Whether the net takes red first.
        size: The height and width at which images are fed, or "original".
    """

    preset: str | None = None
    mean: Sequence[float] | float | None = None
    mean_file: str | PathLike[str] | None = None
    scale: float | None = None
    rgb: bool | None = None
    size: Sequence[int] | str | None = None

    def __post_init__(self) -> None:
        if self.mean is not None and self.mean_file is not None:
            raise ConversionError("Give --mean or --mean-file, not both.")
        if self.mean is not None and not (
            len(self.means) in (1, 3) and all(map(_is_finite, self.means))
        ):
            raise ConversionError("--mean takes one number, or three as B,G,R.")
        if self.scale is not None and not (_is_finite(self.scale) and self.scale):
            raise ConversionError("--scale takes a number other than 0.")
        if self.size is not None and self.size != ORIGINAL and not _is_size(self.size):
            raise ConversionError(
                f"--size takes a height and a width from 1 to {MOST_SIDE}, or "
                f"{ORIGINAL!r}."
            )

    @property
    def means(self) -> tuple[float, ...]:
        if self.mean is None:
            return ()
        return tuple(self.mean) if isinstance(self.mean, Iterable) else (self.mean,)

    @property
    def image_flags(self) -> list[str]:
        """Those that are given, as the command line spells them."""
        given = (f.name for f in fields(ImageOptions) if vars(self)[f.name] is not None)
        return [f"--{name.replace('_', '-')}" for name in given]


@dataclass(frozen=True, kw_only=True)
class Options(ImageOptions):
    """The keyword arguments of `convert` and `load`.

    Attributes:
        phase: Which of Caffe's phases the net is built for, "test" or "train". The
            default is "test", or "train" with a solver, `aux_from` or `losses`.
        outputs: The blobs to return; by default, those that no layer reads.
            "@LAYER" is a layer's top before later layers change it in place.
        taken_as: What the output is, where the net does not prove it: a "map",
            "classes" for each pixel, "scores" of classes, an "image", or "raw".
        input_shapes: Shapes by input name, in place of what the prototxt declares.
        dialect: The fork whose meaning ambiguous layers have.
        init_missing: Take weights that the caffemodel lacks from the fillers.
        stages: Stages for the prototxt's include and exclude rules, beside its own.
        level: The level for those rules, in place of the prototxt's.
        plugins: Python files that add layer types.
        set_blobs: A layer's blobs by its name: an array or an npy file, or a list.
        defines: Values by name for a template's placeholders, such as `$WIDTH`.
        flat: Keep one attribute a layer, with no block classes or stages.
        any_size: Rewrite pooling pyramids to follow the input's size.
        optimize: Rewrite the model for speed, at the price of training.
        aux_from: An inner blob on which training gets an auxiliary classifier.
        aux_weight: The weight of that classifier's loss.
        trainable_norm: Let frozen batch norms follow the batch, and learn.
        losses: The weights of losses to add to the criterion: "iou" and "edge".
    """

    phase: str = ""
    outputs: Sequence[str] | None = None
    taken_as: TakenAs | None = None
    input_shapes: Mapping[str, Sequence[int]] | None = None
    dialect: str | None = None
    init_missing: bool = False
    stages: Sequence[str] = ()
    level: int | None = None
    plugins: Sequence[str | PathLike[str]] = ()
    set_blobs: Mapping[str, Any] = field(default_factory=dict)
    defines: Mapping[str, str | int | float] = field(default_factory=dict)
    flat: bool = False
    any_size: bool = False
    optimize: bool = False
    aux_from: str | None = None
    aux_weight: float = 0.4
    trainable_norm: bool = False
    losses: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        adds_losses = bool(self.aux_from or self.losses)
        if not self.phase:
            object.__setattr__(self, "phase", "train" if adds_losses else "test")
        if self.phase not in PHASES:
            raise ConversionError(
                f"The phase is 'test' or 'train', not {self.phase!r}."
            )
        if self.taken_as not in (None, *TAKEN_AS):
            raise ConversionError(
                f"--as takes {', '.join(TAKEN_AS)}, not {self.taken_as!r}."
            )
        for name in ("outputs", "stages", "plugins"):
            if isinstance(one := getattr(self, name), str | PathLike):
                raise ConversionError(f"{name} takes a list, such as [{str(one)!r}].")
        if not isinstance(self.defines, Mapping):
            raise ConversionError(
                "defines takes values by name, such as {'WIDTH': 64}."
            )
        for name, value in self.defines.items():
            if not re.fullmatch(r"\w+", str(name)):
                raise ConversionError(
                    f"--define takes a bare name, such as WIDTH, not {name!r}."
                )
            if not isinstance(value, str | Real | PathLike) or "\n" in str(value):
                raise ConversionError(f"{name} needs a number, or one line of text.")
        if not isinstance(self.losses, Mapping):
            raise ConversionError("losses takes weights by name, such as {'iou': 1}.")
        if not isinstance(self.set_blobs, Mapping):
            raise ConversionError("set_blobs takes arrays by the name of their layer.")
        for name in self.losses:
            if name not in EXTRA_LOSSES:
                raise ConversionError(
                    f"--loss adds {' or '.join(EXTRA_LOSSES)}, not {name!r}."
                    + did_you_mean(name, EXTRA_LOSSES)
                )
        if not all(0 <= x < math.inf for x in (self.aux_weight, *self.losses.values())):
            raise ConversionError(
                "The weight of a loss must be a finite number of 0 or more."
            )
        if adds_losses and not self.wants_criterion:
            raise ConversionError(
                "--aux-from and --loss add to the criterion, which a model has only at "
                "--phase train and without --output. Leave one of them out."
            )
        if self.optimize and self.phase != "test":
            raise ConversionError(
                "--optimize makes a model for inference only. Leave it out to train."
            )

    @classmethod
    def for_solver(cls, **given: Any) -> "Options":
        options = cls(**{**given, "phase": given.get("phase") or "train"})
        if not options.wants_criterion:
            raise ConversionError(
                "A solver needs the net with its criterion: use --phase train, without "
                "--output."
            )
        return options

    @property
    def wants_criterion(self) -> bool:
        """Whether the losses go into a criterion, apart from the network."""
        return self.phase == "train" and not self.outputs

    def record(self) -> dict[str, Any]:
        """Those that shape the model, as JSON values. Paths keep only a name."""
        shapes, others = self.input_shapes or {}, {*vars(ImageOptions()), "set_blobs"}
        return {
            **{name: x for name, x in vars(self).items() if name not in others},
            "outputs": list(self.outputs or ()),
            "input_shapes": {k: list(map(int, shapes[k])) for k in sorted(shapes)},
            "defines": {k: str(self.defines[k]) for k in sorted(self.defines)},
            "losses": dict(self.losses),
            "stages": list(self.stages),
            "plugins": [Path(plugin).name for plugin in self.plugins],
        }


def _is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _is_size(size: object) -> bool:
    sides = size if isinstance(size, Sequence) else ()
    return len(sides) == 2 and all(
        isinstance(side, Integral) and 0 < int(side) <= MOST_SIDE for side in sides
    )

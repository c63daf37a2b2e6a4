"""What a user can ask of a conversion."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from caffe2torch.errors import ConversionError, did_you_mean
from caffe2torch.picture_options import PictureOptions

PHASES = ("test", "train")
EXTRA_LOSSES = ("iou", "edge")


@dataclass(frozen=True, kw_only=True)
class Options(PictureOptions):
    """The keyword arguments of `convert` and `load`.

    Attributes:
        phase: Which of Caffe's phases the net is built for, "test" or "train".
        outputs: The blobs to return; by default, those that no layer reads.
        input_shapes: Shapes by input name, in place of what the prototxt declares.
        dialect: The fork whose meaning ambiguous layers have.
        init_missing: Take weights that the caffemodel lacks from the fillers.
        stages: Stages for the prototxt's include and exclude rules, beside its own.
        level: The level for those rules, in place of the prototxt's.
        plugins: Python files that add layer types.
        flat: Keep one attribute a layer, with no block classes or stages.
        any_size: Rewrite pooling pyramids to follow the input's size.
        optimize: Rewrite the model for speed, at the price of training.
        aux_from: An inner blob on which training gets an auxiliary classifier.
        aux_weight: The weight of that classifier's loss.
        trainable_norm: Let frozen batch norms follow the batch, and learn.
        losses: The weights of losses to add to the criterion: "iou" and "edge".
    """

    phase: str = "test"
    outputs: Sequence[str] | None = None
    input_shapes: Mapping[str, Sequence[int]] | None = None
    dialect: str | None = None
    init_missing: bool = False
    stages: Sequence[str] = ()
    level: int | None = None
    plugins: Sequence[str | PathLike[str]] = ()
    flat: bool = False
    any_size: bool = False
    optimize: bool = False
    aux_from: str | None = None
    aux_weight: float = 0.4
    trainable_norm: bool = False
    losses: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.phase not in PHASES:
            raise ConversionError(
                f"The phase is 'test' or 'train', not {self.phase!r}."
            )
        if isinstance(self.outputs, str):
            raise ConversionError(f"outputs takes a list, such as [{self.outputs!r}].")
        if not isinstance(self.losses, Mapping):
            raise ConversionError("losses takes weights by name, such as {'iou': 1}.")
        for name in self.losses:
            if name not in EXTRA_LOSSES:
                raise ConversionError(
                    f"--loss adds {' or '.join(EXTRA_LOSSES)}, not {name!r}."
                    + did_you_mean(name, EXTRA_LOSSES)
                )
        if not all(map(math.isfinite, (self.aux_weight, *self.losses.values()))):
            raise ConversionError("The weight of a loss must be a finite number.")

    @property
    def wants_criterion(self) -> bool:
        """Whether the losses go into a criterion, apart from the network."""
        return self.phase == "train" and not self.outputs

    def record(self) -> dict[str, Any]:
        """Those that shape the model, as JSON values. Paths keep only a name."""
        shapes, others = self.input_shapes or {}, vars(PictureOptions())
        return {
            **{name: x for name, x in vars(self).items() if name not in others},
            "outputs": list(self.outputs or ()),
            "input_shapes": {k: list(map(int, shapes[k])) for k in sorted(shapes)},
            "losses": dict(self.losses),
            "stages": list(self.stages),
            "plugins": [Path(plugin).name for plugin in self.plugins],
        }

"""What a user can ask of a conversion."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any

from caffe2torch.errors import ConversionError

PHASES = ("test", "train")


@dataclass(frozen=True, kw_only=True)
class Options:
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

    def __post_init__(self) -> None:
        if self.phase not in PHASES:
            raise ConversionError(
                f"The phase is 'test' or 'train', not {self.phase!r}."
            )
        if isinstance(self.outputs, str):
            raise ConversionError(f"outputs takes a list, such as [{self.outputs!r}].")

    def record(self) -> dict[str, Any]:
        """The options as JSON values that `Options` takes. Paths keep only a name."""
        shapes = self.input_shapes or {}
        return {
            **{field.name: getattr(self, field.name) for field in fields(self)},
            "outputs": list(self.outputs or ()),
            "input_shapes": {k: list(map(int, shapes[k])) for k in sorted(shapes)},
            "stages": list(self.stages),
            "plugins": [Path(plugin).name for plugin in self.plugins],
        }

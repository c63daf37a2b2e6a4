"""What an output holds, as far as that is known."""

from enum import Enum
from typing import NamedTuple


class OutputKind(str, Enum):
    """The values are the manifest's words, and those of the model's docstring."""

    PROBABILITIES = "probabilities"
    LOGITS = "logits"
    ESTIMATES = "regression values"
    CLASS_NUMBERS = "class numbers"
    BOXES = "boxes"
    LOSS = "a loss"
    METRIC = "a metric"
    # Nothing tells what these are for. The first, a linear layer's, may be logits.
    RAW = "raw values"
    ACTIVATIONS = "activations"

    def __str__(self) -> str:
        return self.value


class Meaning(NamedTuple):
    kind: OutputKind = OutputKind.RAW
    classes: int | None = None  # how many its softmax, argmax or detector tells apart

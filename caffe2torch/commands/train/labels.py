"""What the losses expect of each input that is a label."""

from dataclasses import dataclass

import numpy as np

from caffe2torch.compiler.ir.graph import Node
from caffe2torch.compiler.objective.added_losses import ignored_by
from caffe2torch.compiler.objective.objective import SCORING, Objective
from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Array


@dataclass(frozen=True)
class LabelUse:
    classes: int = 0  # 0 where the label is a value, not a class number
    ignored: tuple[int, ...] = ()
    balanced: bool = False  # the loss counts only the labels that are exactly 0 or 1
    skips_weak: bool = False  # and leaves the others out, as RCF's does

    def from_foreground(self, share: Array) -> Array:
        """The label for a two-class mask in 0..1."""
        if self.skips_weak:
            return np.where(share > 0.5, 1, share)
        return share.round() if self.classes or self.balanced else share

    def check(self, label: Array) -> None:
        if not self.classes:
            return
        numbers = np.trunc(label)
        known = ((numbers >= 0) & (numbers < self.classes)) | np.isin(
            numbers, self.ignored
        )
        if not known.all():
            raise ConversionError(
                f"it has the label {numbers[~known].max():g}, but the classes are "
                f"0 to {self.classes - 1}. Correct it; for masks of 0 and 255, use "
                "--images and --masks."
            )


def label_uses(objective: Objective) -> dict[str, LabelUse]:
    """The inputs that reach a loss or a metric as its target, at most resized."""
    graph, uses = objective.graph, {}
    makers = graph.flow.makers
    scorers = [n for n in graph.nodes if n.role in SCORING and len(n.inputs) > 1]
    for scorer in sorted(scorers, key=lambda node: node.role):
        value = scorer.inputs[1]
        while (node := makers.get(value)) and node.keeps_range:
            value = node.inputs[0]
        if value in graph.inputs and value.name not in uses:
            uses[value.name] = _use(scorer)
    return uses


def _use(scorer: Node) -> LabelUse:
    given = scorer.arguments
    is_softmax = scorer.is_module("SoftmaxLoss", "WeightedMeanSoftmaxLoss")
    counts = is_softmax or scorer.role == "metric"
    return LabelUse(
        scorer.inputs[0].shape[given.get("dim", 1)] if counts else 0,
        ignored_by(scorer),
        balanced=scorer.is_module("SigmoidLoss") and bool(given["class_weights"]),
        skips_weak=given.get("balanced", False) and not given["train_others"],
    )

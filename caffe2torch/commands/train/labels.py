"""What the losses expect of each input that is a label."""

from dataclasses import dataclass

import numpy as np

from caffe2torch.commands.train.transforms import resized
from caffe2torch.compiler.ir.graph import Node
from caffe2torch.compiler.objective.added_losses import ignored_by
from caffe2torch.compiler.objective.objective import SCORING, Objective
from caffe2torch.errors import ConversionError
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.masks import VOID, Mask


@dataclass(frozen=True)
class LabelUse:
    classes: int = 0  # 0 where the label is a value, not a class number
    ignored: tuple[int, ...] = ()
    balanced: bool = False  # the loss counts only the labels that are exactly 0 or 1
    skips_weak: bool = False  # and leaves the others out, as RCF's does
    fractions: bool = False  # the loss is a cross-entropy of labels in 0..1

    @property
    def has_background(self) -> bool:
        """Whether 0 stands for no object. A regression's 0 is a value."""
        return bool(self.classes or self.fractions or self.balanced)

    def has_object(self, label: Array) -> bool:
        return not np.isin(label, (0, *self.ignored)).all()

    def from_mask(self, mask: Mask, size: tuple[int, ...], soft: bool = True) -> Array:
        """The label for a two-class mask, at that size if one is given."""
        share = resized(mask.share[None], size)
        if self.skips_weak:
            share = np.where(share > 0.5, 1, share)
        elif self.classes or self.balanced or not soft:
            share = share.round()
        if mask.void is None:
            return share
        if not self.ignored:
            raise ConversionError(
                f"the mask marks pixels to ignore with {VOID}, but the loss counts "
                f"them. Give it `ignore_label: {VOID}`."
            )
        void = resized(mask.void[None], size, "nearest-exact")
        return np.where(void, self.ignored[0], share)

    def check(self, label: Array) -> None:
        if self.fractions:
            counted = label[~np.isin(label, self.ignored)]
            if counted.size and not -1e-3 <= counted.min() <= counted.max() <= 1.001:
                raise ConversionError(
                    f"its label goes from {counted.min():g} to {counted.max():g}, but "
                    "the loss needs 0..1. Give the layer a `scale`, or use --images "
                    "and --masks."
                )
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
        # Such a loss takes any number as a class, perhaps through a layer of bins.
        any_class = scorer.is_module("BalancedSoftmaxLoss")
        while (node := makers.get(value)) and node.inputs:
            if not (node.keeps_range or any_class):
                break
            value = node.inputs[0]
        if value in graph.inputs and value.name not in uses:
            uses[value.name] = LabelUse(256) if any_class else _use(scorer)
    return uses


def _use(scorer: Node) -> LabelUse:
    given = scorer.arguments
    is_softmax = scorer.is_module("SoftmaxLoss", "WeightedMeanSoftmaxLoss")
    is_sigmoid = scorer.is_module("SigmoidLoss")
    counts = is_softmax or scorer.role == "metric"
    return LabelUse(
        scorer.inputs[0].shape[given.get("dim", 1)] if counts else 0,
        ignored_by(scorer),
        balanced=is_sigmoid and bool(given["class_weights"]),
        skips_weak=is_sigmoid and given["balanced"] and not given["train_others"],
        fractions=is_sigmoid and not given["class_weights"],
    )

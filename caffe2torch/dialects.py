"""Which meaning an ambiguous layer has, and on what evidence."""

from typing import NamedTuple

from caffe2torch.errors import ConversionError
from caffe2torch.reader.net import Net
from caffe2torch.reader.weights import SavedWeights

STOCK = "stock"
_SIGMOID_LOSS = "SigmoidCrossEntropyLoss"

# For each dialect, the topics to which its fork gives a meaning of its own. A topic is
# a layer type or a filler, and a meaning is named after its dialect.
DIALECTS: dict[str, tuple[str, ...]] = {
    "bvlc": (),
    "pspnet": ("Accuracy", "Exp", "InfogainLoss", _SIGMOID_LOSS, "bilinear filler"),
    "hed": ("Crop", _SIGMOID_LOSS),
    "rcf": (_SIGMOID_LOSS,),
    "cpfp": ("Pooling", _SIGMOID_LOSS),
    "msrnet": ("Interp", _SIGMOID_LOSS),
    "segnet": ("Accuracy", "BN"),
    "faceboxes": ("PriorBox",),
    "darknet-tiny": ("Pooling",),
    "nvcaffe": ("BatchNorm",),
}
# Layer types that show which fork a net was written for.
EVIDENCE = {"BN": "pspnet", "Interp": "pspnet"}


class Decision(NamedTuple):
    meaning: str
    reason: str


class Dialect:
    """Decides each topic when a layer first needs it, and keeps the decisions."""

    def __init__(self, net: Net, weights: SavedWeights, named: str | None) -> None:
        if named is not None and named not in DIALECTS:
            raise ConversionError(
                f"There is no dialect {named!r}. Choose from {', '.join(DIALECTS)}."
            )
        self.net, self.weights, self.named = net, weights, named
        self.decisions: dict[str, Decision] = {}

    def meaning(self, topic: str) -> str:
        if not any(topic in topics for topics in DIALECTS.values()):
            return STOCK
        if topic not in self.decisions:
            fork, reason = self._fork()
            meaning = fork if topic in DIALECTS[fork] else STOCK
            self.decisions[topic] = Decision(meaning, reason)
        return self.decisions[topic].meaning

    def describe(self) -> list[str]:
        """What was decided and why, in lines for a summary."""
        return ["{}: {}".format(*self._fork())]

    def record(self) -> dict[str, object]:
        """The same, for the manifest."""
        decisions = {topic: made._asdict() for topic, made in self.decisions.items()}
        return {"name": self._fork()[0], "decisions": decisions}

    def _fork(self) -> tuple[str, str]:
        if self.named:
            return self.named, "as asked"
        for layer in self.net.layers:
            if layer.type in EVIDENCE:
                return EVIDENCE[layer.type], f"it has {layer.type} layers"
        return "bvlc", "nothing points to a fork"

"""Which meaning an ambiguous layer has, and on what evidence."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from caffe2torch.dialects.clues import Files
from caffe2torch.dialects.topics import STOCK, Rule, Topic, dialects_of
from caffe2torch.errors import ConversionError, did_you_mean
from caffe2torch.net.layer import Layer
from caffe2torch.net.net import Net
from caffe2torch.net.weights import SavedWeights

_AS_ASKED = "as asked"
_NO_EVIDENCE = "nothing points to a fork"


class DialectQuestion(ConversionError):
    """Published models differ here, and the files do not tell which this is."""


class Decision(NamedTuple):
    meaning: str
    reason: str


class Dialect:
    """Decides each topic when a layer first needs it, and keeps the decisions.

    The first of these that tells counts: the layer's own fields and blobs, the named
    dialect, other layers of its type, the rest of the net. Then the user is asked.
    """

    def __init__(
        self,
        net: Net,
        weights: SavedWeights,
        named: str | None,
        topics: Mapping[str, Topic],
    ) -> None:
        self.topics, self.names = topics, dialects_of(topics.values())
        if named is not None and named not in self.names:
            raise ConversionError(
                f"There is no dialect {named!r}.{did_you_mean(str(named), self.names)} "
                f"Choose from {', '.join(self.names)}."
            )
        self.net, self.weights, self.named = net, weights, named
        self.files = Files(net, weights)
        # By topic; and by "topic 'layer'" where a layer differs from the first.
        self.decisions: dict[str, Decision] = {}
        self._evidence: dict[str, list[Decision]] = {}
        self._layers: dict[tuple[str, Layer | None], str] = {}

    def meaning(self, topic: str, layer: Layer | None = None) -> str:
        """What a topic means in this net, or in one layer of it."""
        if topic not in self.topics or self.topics[topic].plugged:
            return STOCK
        if (topic, layer) not in self._layers:
            meaning, reason = self._decide(topic, layer)
            label = self.topics[topic].origin if meaning == STOCK else meaning
            decision = Decision(label, reason)
            first = self.decisions.setdefault(topic, decision)
            if layer and first.meaning != decision.meaning:
                self.decisions[f"{topic} {layer.key!r}"] = decision
            self._layers[topic, layer] = meaning
        return self._layers[topic, layer]

    def describe(self) -> list[str]:
        """What was decided and why, in lines for a summary."""
        name, why = self._fork()
        lines = [
            f"{topic} has the {meaning} meaning: {reason}"
            for topic, (meaning, reason) in self.decisions.items()
            if reason != _NO_EVIDENCE and (reason != _AS_ASKED or meaning == name)
        ]
        repeated = any(line.endswith(why) for line in lines)
        return [name if repeated else f"{name}: {why}", *lines]

    def record(self) -> dict[str, object]:
        """The same, for the manifest."""
        name, reason = self._fork()
        decisions = {topic: made._asdict() for topic, made in self.decisions.items()}
        return {"name": name, "reason": reason, "decisions": decisions}

    def _decide(self, name: str, layer: Layer | None) -> Decision:
        topic = self.topics[name]
        proved = list(self._first(topic.proofs, [layer] if layer else []))
        allowed = {decision.meaning for decision in proved}
        if len(proved) == 1:
            return proved[0]
        for decision in self._net_evidence(name):
            if decision.meaning in allowed or not proved:
                return decision
        if proved:
            return proved[0]
        if self.named:
            reason = _AS_ASKED
        elif layer and (doubt := self._doubt(topic, layer)):
            cause = f"{doubt}. Published models differ, so say which this is like:"
            choices = "\n  ".join(topic.choices)
            raise DialectQuestion(f"{layer.error(cause)}\n  {choices}")
        else:
            reason = _NO_EVIDENCE
        if topic.default != STOCK:
            reason = "it has no saved blob"
        return Decision(topic.default, reason)

    def _doubt(self, topic: Topic, layer: Layer) -> str | None:
        return next(filter(None, (c(layer, self.files) for c in topic.doubts)), None)

    def _net_evidence(self, name: str) -> list[Decision]:
        """What tells a topic's meaning from outside a layer, the strongest first."""
        if name not in self._evidence:
            topic, layers = self.topics[name], self.net.layers
            found = self._evidence[name] = []
            if self.named and self.named in topic.meanings:
                found.append(Decision(self.named, _AS_ASKED))
            if not (self.named == "bvlc" and topic.origin == STOCK):
                alike = [layer for layer in layers if layer.kind == name]
                proved = list(self._first(topic.proofs, alike))
                hinted = list(self._first(topic.hints, layers))
                found += proved + hinted if len(proved) == 1 else hinted + proved
        return self._evidence[name]

    def _first(
        self, rules: Iterable[Rule], layers: Sequence[Layer]
    ) -> Iterator[Decision]:
        """The meanings that the first rule to hold for any of the layers allows."""
        for clue, *meanings in rules:
            for layer in layers:
                if shown := clue(layer, self.files):
                    reason = f"layer {layer.name!r} {shown}"
                    yield from (Decision(m, reason) for m in meanings if m)
                    return

    def _fork(self) -> Decision:
        """The dialect that describes the net best, though each topic has its own."""
        if self.named:
            return Decision(self.named, _AS_ASKED)
        for decision in (*self.decisions.values(), *self._net_evidence("Exp")):
            if decision.meaning in self.names and decision.reason != _NO_EVIDENCE:
                return decision
        return Decision("bvlc", "no layer takes another fork's meaning")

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
    dialect, saved values, the dialect of a known net, other layers of its type, the
    rest of the net. Then the user is asked. A converter never looks at saved values to
    choose its code: it asks here, so that the manifest records the choice.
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
        self.known = self.files.known
        # By topic; and by "topic 'layer'" where a layer differs from the first.
        self.decisions: dict[str, Decision] = {}
        self._evidence: dict[str, list[Decision]] = {}
        self._shown: dict[str, list[Decision]] = {}
        self._layers: dict[tuple[str, Layer | None], str] = {}

    def meaning(self, topic: str, layer: Layer | None = None) -> str:
        """What a topic means in this net, or in one layer of it."""
        if topic not in self.topics or self.topics[topic].plugged:
            return STOCK
        if layer and layer not in self.net.flow.order:  # one of an added head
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
        known = {"known_net": self.known.name} if self.known else {}
        return {"name": name, "reason": reason, "decisions": decisions, **known}

    def _decide(self, name: str, layer: Layer | None) -> Decision:
        topic = self.topics[name]
        if recorded := self._recorded(topic, layer):
            return recorded
        proved = list(self._first(topic.proofs, [layer] if layer else []))
        if len(proved) == 1:
            return proved[0]
        allowed = {decision.meaning for decision in proved}
        for decision in self._net_evidence(name):
            if decision.meaning in allowed or not proved:
                return decision
        fork = self.named or (self.known and self.known.dialect)
        settled = fork and not topic.insists
        if layer and not settled and (doubt := self._doubt(topic, layer)):
            cause = f"{doubt}. Published models differ, so say which this is like:"
            choices = "\n  ".join(topic.choices)
            raise DialectQuestion(f"{layer.error(cause)}\n  {choices}")
        if likeliest := proved or self._shown_by_kind(name):
            return likeliest[0]
        if topic.default != STOCK:
            return Decision(topic.default, "it has no saved blob")
        return Decision(STOCK, _AS_ASKED if self.named else _NO_EVIDENCE)

    @property
    def recorded(self) -> list[str]:
        """The topics that were decided for the folder that holds these weights."""
        manifest = self.weights.source.manifest
        return list(manifest["dialect"]["decisions"]) if manifest else []

    def _recorded(self, topic: Topic, layer: Layer | None) -> Decision | None:
        """What was decided when the folder that holds these weights was converted."""
        manifest = self.weights.source.manifest
        if not manifest or self.named not in (None, manifest["options"]["dialect"]):
            return None
        if layer and layer.key not in manifest["layers"]:
            return None
        decisions = manifest["dialect"]["decisions"]
        own = layer and decisions.get(f"{topic.name} {layer.key!r}")
        if not (found := own or decisions.get(topic.name)):
            return None
        is_stock = found["meaning"] == topic.origin
        return Decision(STOCK if is_stock else found["meaning"], found["reason"])

    def _doubt(self, topic: Topic, layer: Layer) -> str | None:
        return next(filter(None, (c(layer, self.files) for c in topic.doubts)), None)

    def _net_evidence(self, name: str) -> list[Decision]:
        """What tells a topic's meaning from outside a layer, the strongest first."""
        if name not in self._evidence:
            topic, found = self.topics[name], self._evidence.setdefault(name, [])
            if meaning := topic.meaning_in(self.named):
                found.append(Decision(meaning, _AS_ASKED))
            found += self._first(topic.signs, self.files.by_kind.get(name, ()))
            # Many forks run a net that was made for stock Caffe, so bvlc tells nothing.
            if self.known and not self.named and self.known.dialect != "bvlc":
                meaning = topic.meaning_in(self.known.dialect)
                found += [Decision(meaning, self.known.reason)] if meaning else []
            proved = self._shown_by_kind(name)
            found += proved if len(proved) == 1 else []
            found += self._first(topic.hints, self.net.layers)
        return self._evidence[name]

    def _shown_by_kind(self, name: str) -> list[Decision]:
        """The meanings that the layers of a type allow, taken together."""
        if name not in self._shown:
            alike = self.files.by_kind.get(name, ())
            self._shown[name] = list(self._first(self.topics[name].proofs, alike))
        return self._shown[name]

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
        forks = {name for topic in self.topics.values() for name in topic.meanings}
        found = [*self.decisions.values(), *self._net_evidence("Exp")]
        if (known := self.known) and known.dialect:
            found.sort(key=lambda decision: decision.meaning != known.dialect)
            found.append(Decision(known.dialect, known.reason))
        for decision in found:
            if decision.meaning in forks and decision.reason != _NO_EVIDENCE:
                return decision
        return Decision("bvlc", "no layer takes another fork's meaning")

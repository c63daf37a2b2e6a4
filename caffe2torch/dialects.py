"""Which meaning an ambiguous layer has, and on what evidence."""

from dataclasses import dataclass

from caffe2torch.errors import ConversionError
from caffe2torch.reader.net import Net

STOCK = "stock"

# For each dialect, the topics to which its fork gives another meaning than stock
# Caffe does. A topic is a layer type or a filler.
DIALECTS: dict[str, dict[str, str]] = {
    "bvlc": {},
    "pspnet": {"bilinear filler": "2015"},
}
# Layer types that show which fork a net was written for.
EVIDENCE = {"BN": "pspnet", "Interp": "pspnet"}


@dataclass(frozen=True)
class Dialect:
    name: str
    reason: str

    def meaning(self, topic: str) -> str:
        return DIALECTS[self.name].get(topic, STOCK)


def decide(net: Net, named: str | None) -> Dialect:
    if named is not None:
        if named not in DIALECTS:
            raise ConversionError(
                f"There is no dialect {named!r}. Choose from {', '.join(DIALECTS)}."
            )
        return Dialect(named, "as asked")
    for layer in net.layers:
        if layer.type in EVIDENCE:
            return Dialect(EVIDENCE[layer.type], f"it has {layer.type} layers")
    return Dialect("bvlc", "nothing points to a fork")

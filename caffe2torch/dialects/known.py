"""Published nets whose dialect or preset is known, by fingerprint."""

import hashlib
import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from caffe2torch.net.net import Net


class KnownNet(NamedTuple):
    name: str
    dialect: str | None = None
    presets: tuple[str, ...] = ()  # one for each set of its published weights
    channels: Mapping[str, int] = {}  # of the inputs whose data layers do not tell

    @property
    def reason(self) -> str:
        return f"this is {self.name}'s net"


def fingerprint(net: Net) -> str:
    """A hash of the layers' types, names and wiring. Inputs count only by name."""
    rows = [
        [x.kind, x.name, [b.name for b in x.bottoms], [top.name for top in x.tops]]
        for x in net.layers
        if not x.is_input
    ]
    return hashlib.sha256(json.dumps(rows).encode()).hexdigest()[:16]


@cache
def _table() -> dict[str, KnownNet]:
    rows = json.loads((files(__package__) / "known.json").read_text("utf-8"))
    return {
        mark: KnownNet(
            name,
            row.get("dialect"),
            tuple(row.get("presets", ())),
            row.get("channels", {}),
        )
        for name, row in rows.items()
        for mark in row["fingerprints"]
    }


def known_net(net: Net) -> KnownNet | None:
    return _table().get(fingerprint(net))


def known_by_name(name: object) -> KnownNet | None:
    return next((known for known in _table().values() if known.name == name), None)

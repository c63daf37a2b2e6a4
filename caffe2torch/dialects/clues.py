"""The kinds of evidence that the files can hold."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar, cast

from caffe2torch.dialects.coordinates import mapped_offsets
from caffe2torch.dialects.known import KnownNet, known_net
from caffe2torch.net.layer import Layer
from caffe2torch.net.net import Net
from caffe2torch.net.weights import SavedWeights

T = TypeVar("T")


@dataclass
class Files:
    net: Net
    weights: SavedWeights
    _found: dict[object, object] = field(default_factory=dict)

    @cached_property
    def crop_offsets(self) -> dict[Layer, tuple[int, ...] | str]:
        return mapped_offsets(self.net)

    @cached_property
    def known(self) -> KnownNet | None:
        return known_net(self.net)

    @cached_property
    def by_kind(self) -> dict[str, list[Layer]]:
        found: dict[str, list[Layer]] = {}
        for layer in self.net.layers:
            found.setdefault(layer.kind, []).append(layer)
        return found

    def once(self, measure: Callable[["Files"], T]) -> T:
        """What a function finds in the whole net, kept for the next layer that asks."""
        if measure not in self._found:
            self._found[measure] = measure(self)
        return cast(T, self._found[measure])


# What a layer shows, in words that continue "layer 'name' ...", or else None.
Clue = Callable[[Layer, Files], str | None]


def kind(*kinds: str) -> Clue:
    return lambda layer, _: f"is of type {layer.kind}" if layer.kind in kinds else None


def sets(*names: str, within: str = "") -> Clue:
    """The layer sets one of these fields, itself or in its block `within`."""

    def clue(layer: Layer, _: Files) -> str | None:
        # Through `entries`, since a look at the evidence is no use of a field.
        blocks = [entry.value for entry in layer.fields.entries.get(within, ())]
        for block in blocks if within else [layer.fields]:
            for name in filter(block.has, names):
                return f"sets {name}"
        return None

    return clue


def blobs(count: int) -> Clue:
    text = f"has {count} saved blob{'s' * (count != 1)}"
    return lambda layer, files: (
        text if files.weights.counts.get(layer) == count else None
    )


def net_sets(*names: str) -> Clue:
    def clue(_: Layer, files: Files) -> str | None:
        name = next(filter(files.net.fields.has, names), None)
        return name and f"is in a net that sets {name}"

    return clue


def fed_by(*kinds: str) -> Clue:
    """For a loss: the net has one of these data layers."""

    def clue(_: Layer, files: Files) -> str | None:
        name = next(filter(files.by_kind.get, kinds), None)
        return name and f"is fed by {name}, whose forks weigh this loss differently"

    return clue


def old_format(layer: Layer, files: Files) -> str | None:
    return "is in the old `layers` format" if files.net.legacy else None


def unmappable(layer: Layer, files: Files) -> str | None:
    cause = files.crop_offsets.get(layer)
    return f"cannot be a mapped crop: {cause}" if isinstance(cause, str) else None


def shifted(layer: Layer, files: Files) -> str | None:
    offsets = files.crop_offsets.get(layer)
    if not isinstance(offsets, tuple) or not any(offsets):
        return None
    return f"starts at (0, 0) in stock Caffe, but at {offsets} in the HED and FCN forks"


def saved_apart(layer: Layer, files: Files) -> str | None:
    return "shares its statistics by name, but the caffemodel's copies of them differ"


def bottoms(count: int) -> Clue:
    text = f"has {count} bottom{'s' * (count != 1)}"
    return lambda layer, _: text if len(layer.bottoms) == count else None


def bare(layer: Layer, files: Files) -> str | None:
    for other in files.by_kind[layer.kind]:
        if other in files.weights.counts or _own_fields(other):
            return None
    return "has neither fields nor saved blobs to show which fork it is from"


def _own_fields(layer: Layer) -> bool:
    blocks = (x for name, x in layer.fields.entries.items() if name.endswith("_param"))
    return any(
        getattr(entry.value, "entries", {}).keys() - {"engine"}
        for block in blocks
        for entry in block
    )


def bare_without_caffemodel(layer: Layer, files: Files) -> str | None:
    return None if files.weights.file else bare(layer, files)

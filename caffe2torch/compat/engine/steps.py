"""What every layer of a running net has, and the Split layers that Caffe inserts."""

from collections.abc import Sequence
from typing import Any

import torch

from caffe2torch.compat.engine.blobs import Blob, BlobVec
from caffe2torch.compat.session import SESSION
from caffe2torch.net.layer import Layer as SourceLayer


class Layer:
    """An entry of `net.layers`, and the base class of Python layers."""

    type = "Python"
    param_str = ""
    phase = 1

    def __init__(self, _: object = None) -> None:
        self.blobs = BlobVec()

    def setup(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Called once, when the net is built."""

    def reshape(self, bottom: Sequence[Blob], top: Sequence[Blob]) -> None:
        """Called before each forward, to shape the tops."""


class Step:
    """This base does nothing, which is all that Input and Silence layers do."""

    def __init__(self, name: str, type: str, source: SourceLayer | None = None) -> None:
        self.name, self.source = name, source
        self.layer: Any = Layer()
        self.layer.type = type
        self.bottom_names: list[str] = []
        self.top_names: list[str] = []
        self.bottoms: list[Blob] = []
        self.tops: list[Blob] = []
        # Which bottoms and weights take a gradient, and whether `backward` runs at all.
        self.propagates: list[bool] = []
        self.learns: list[bool] = []
        self.needs_backward = False

    @property
    def weights(self) -> BlobVec:
        weights: BlobVec = self.layer.blobs
        return weights

    @property
    def is_input(self) -> bool:
        """Whether the script fills its tops."""
        return not self.bottoms and type(self) is Step

    def multipliers(self, index: int) -> tuple[float, float]:
        """A weight's `lr_mult` and `decay_mult`."""
        specs = self.source.fields.param[index : index + 1] if self.source else []
        return next(((x.lr_mult, x.decay_mult) for x in specs), (1.0, 1.0))

    def fixed_weights(self) -> set[Blob]:
        """Those that no solver may change."""
        return set()

    def setup(self) -> None:
        """Called once, with the blobs wired and the bottoms shaped."""

    def reshape(self) -> None:
        pass

    def forward(self) -> None:
        pass

    def backward(self) -> None:
        pass


class Split(Step):
    """Gives each reader of a blob a gradient of its own, and sums those."""

    def setup(self) -> None:
        for top in self.tops:
            top.values = self.bottoms[0].values

    def backward(self) -> None:
        if self.propagates[0]:
            first, *rest = (top.gradient.tensor(SESSION.device) for top in self.tops)
            total: torch.Tensor = sum(rest, first)
            self.bottoms[0].gradient.set(total)

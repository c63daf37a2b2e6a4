"""What a conversion starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from caffe2torch.compiler.lowering.registry import Registry
from caffe2torch.dialects.decisions import Dialect
from caffe2torch.net.layer import Blob, Layer
from caffe2torch.net.net import Net
from caffe2torch.net.weights import SavedWeights
from caffe2torch.options import Options


@dataclass(frozen=True)
class Sources:
    """None of these is ever edited, so any number of builds can share them."""

    net: Net
    weights: SavedWeights
    options: Options
    registry: Registry

    @cached_property
    def dialect(self) -> Dialect:
        return Dialect(
            self.net, self.weights, self.options.dialect, self.registry.topics
        )

    @cached_property
    def outputs(self) -> list[Blob]:
        return self.net.outputs(self.options.outputs)

    @cached_property
    def needed(self) -> list[Layer]:
        """The layers on which the outputs depend, in the file's order."""
        return self.net.flow.upstream(self.outputs)

    def returning(self, outputs: Sequence[str], **changes: Any) -> "Sources":
        """The net's own layers, as far as these blobs need them."""
        return self.asking(outputs=outputs, aux_from=None, losses={}, **changes)

    def asking(self, **changes: Any) -> "Sources":
        """The same files under other options, with no dialect decided yet."""
        return replace(self, options=replace(self.options, **changes))

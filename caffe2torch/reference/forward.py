"""The one driver of the formulas."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from caffe2torch.dialects.decisions import Dialect
from caffe2torch.dialects.topics import STOCK
from caffe2torch.formats.arrays import Array
from caffe2torch.net.flow import Flow
from caffe2torch.net.layer import Blob, Layer
from caffe2torch.net.weights import BlobsOf
from caffe2torch.reference.context import Context, Formula, Formulas


class Forward:
    """Computes blobs on demand, and keeps each only until its last use.

    `wanted` are the blobs that will be asked for, each once.
    """

    def __init__(
        self,
        flow: Flow[Layer],
        blobs_of: BlobsOf,
        dialect: Dialect,
        formulas: Formulas,
        inputs: Mapping[Blob, Array],
        wanted: Iterable[Blob],
    ) -> None:
        self.flow, self.blobs_of = flow, blobs_of
        self.dialect, self.formulas = dialect, formulas
        self.live = dict(inputs)
        self.uses = Counter([*wanted, *(b for x in flow.order for b in x.bottoms)])

    def value(self, blob: Blob) -> Array | None:
        """None if a layer on the way has no formula."""
        if blob not in self.live:
            for layer in self.flow.upstream([blob], self.live):
                if not all(bottom in self.live for bottom in layer.bottoms):
                    continue
                tops = self.compute(layer, [self.live[b] for b in layer.bottoms])
                self.live.update(tops)
                for bottom in layer.bottoms if tops else ():
                    self._release(bottom)
        found = self.live.get(blob)
        self._release(blob)
        return found

    def formula(self, layer: Layer) -> Formula | None:
        meanings = self.formulas.get(layer.kind, {})
        return meanings.get(
            self.dialect.meaning(layer.kind, layer), meanings.get(STOCK)
        )

    def compute(self, layer: Layer, bottoms: Sequence[Array]) -> dict[Blob, Array]:
        """The layer's tops, or none if it has no formula."""
        if (formula := self.formula(layer)) is None:
            return {}
        blobs = [np.require(blob, np.float32, "A") for blob in self.blobs_of(layer)]
        with np.errstate(all="ignore"):  # Caffe, too, lets infinities and NaN through
            result = formula(Context(layer, blobs, self.dialect), *bottoms)
            tops = result if isinstance(result, list | tuple) else [result]
            arrays = (np.asarray(top, np.float32) for top in tops)
            return dict(zip(layer.tops, arrays, strict=False))

    def _release(self, blob: Blob) -> None:
        self.uses[blob] -= 1
        if self.uses[blob] <= 0:
            self.live.pop(blob, None)

"""The layers that a conversion holds, and the blobs between them."""

from collections.abc import Container

from caffe2torch.graph import Graph, Shape
from caffe2torch.reader.net import Blob, Layer


class Wiring:
    def __init__(self, graph: Graph) -> None:
        self.layers = list(graph.tops)
        self.makers = {top: layer for layer in self.layers for top in layer.tops}
        values = {
            blob: value
            for layer, tops in graph.tops.items()
            for blob, value in zip(layer.tops, tops, strict=True)
        }
        self.shapes: dict[Blob, Shape] = {b: v.shape for b, v in values.items()}
        first = {value: blob for blob, value in reversed(values.items())}
        self.inputs = [first[value] for value in graph.inputs]
        last = {blob.name: blob for blob in self.makers}
        self.outputs = [last[name] for name in graph.outputs if name in last]
        self.readers: dict[Blob, list[Layer]] = {blob: [] for blob in self.makers}
        for layer in self.layers:
            for bottom in dict.fromkeys(layer.bottoms):
                self.readers[bottom].append(layer)
        self._order = {layer: at for at, layer in enumerate(self.layers)}

    def leading_to(self, blob: Blob, known: Container[Blob] = ()) -> list[Layer]:
        """The layers, in order, that compute a blob from the known ones."""
        found, waiting = set(), [blob]
        while waiting:
            layer = self.makers[waiting.pop()]
            if layer not in found:
                found.add(layer)
                waiting += [bottom for bottom in layer.bottoms if bottom not in known]
        return sorted(found, key=self._order.__getitem__)

"""The layers that a conversion holds, and the blobs between them."""

from caffe2torch.compiler.ir.graph import Graph
from caffe2torch.net.flow import Flow
from caffe2torch.net.layer import Layer


class Wiring(Flow[Layer]):
    def __init__(self, graph: Graph) -> None:
        super().__init__(graph.tops)
        self.shapes = {blob: value.shape for blob, value in graph.values.items()}
        first = {value: blob for blob, value in reversed(graph.values.items())}
        self.inputs = [first[value] for value in graph.inputs]
        last = {blob.name: blob for blob in graph.values}
        self.outputs = [last[name] for name in graph.outputs if name in last]

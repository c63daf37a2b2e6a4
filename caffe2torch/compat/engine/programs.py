"""A graph as a running module, whose weights can be tensors that exist already."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from caffe2torch.compiler.emit.classes import model_class
from caffe2torch.compiler.emit.source import source_file
from caffe2torch.compiler.ir.graph import Graph, Node, Value, Weight
from caffe2torch.compiler.ir.library import Library
from caffe2torch.compiler.structure.tree import build_tree
from caffe2torch.formats.arrays import Array
from caffe2torch.model.loading import execute
from caffe2torch.net.flow import Flow
from caffe2torch.net.layer import Layer


def graph_of(
    nodes: Sequence[Node],
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    tops: dict[Layer, tuple[Value, ...]],
) -> Graph:
    """The nodes and the inputs that the outputs need."""
    needed = Flow(nodes).upstream(outputs)
    read = {*outputs, *(value for node in needed for value in node.inputs)}
    named = {f"top{at}": value for at, value in enumerate(outputs)}
    return Graph(tuple(x for x in inputs if x in read), tuple(needed), named, tops)


def tensor_of(array: Array) -> Tensor:
    return torch.from_numpy(np.require(array, np.float32, ["C", "A", "W"]))


class Program:
    """The source that `convert` would write for a graph, run on some of `inputs`."""

    def __init__(self, graph: Graph, inputs: Sequence[Value], library: Library) -> None:
        self.tree = build_tree(graph, "Layers", True, library)
        self.taken = [inputs.index(value) for value in graph.inputs]
        about = ["Layers of a running net."]
        source = source_file(about, [model_class(self.tree, about)], library)
        with _SkipInitialization():
            self.module: nn.Module = getattr(execute(source), self.tree.root.name)()
        state = {key: tensor_of(weight.array) for key, weight in self.weights()}
        self.module.load_state_dict(state, assign=True)

    def weights(self) -> Iterator[tuple[str, Weight]]:
        """Every entry of the state dict, even where two nodes share one."""
        for node in self.tree.graph.nodes:
            for name, weight in node.weights.items():
                yield f"{self.tree.paths[node]}.{name}", weight

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        result = self.module.forward(*(inputs[at] for at in self.taken))
        return list(result.values()) if isinstance(result, dict) else [result]


class _SkipInitialization(TorchFunctionMode):
    """Drawing random weights, only to replace them, would take most of the time."""

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return None
        return func(*args, **kwargs or {})

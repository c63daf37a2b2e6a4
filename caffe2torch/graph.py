"""The model in torch's terms: nodes in running order, each value assigned once."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol, TypeVar

from caffe2torch import library
from caffe2torch.code import Expr
from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.net import Layer
from caffe2torch.reader.weights import Slot

Shape = tuple[int, ...]

# What a node is for. Passes and the search for blocks go by this, not by layer type.
Role = Literal[
    "conv",
    "linear",
    "norm",
    "scale",
    "activation",
    "probability",
    "pool",
    "resize",
    "reshape",
    "dropout",
    "add",
    "product",
    "concat",
    "check",
    "argmax",
    "boxes",
    "loss",
    "metric",
    "layer",
]

BOXES, CLASS_NUMBERS = "boxes", "class numbers"
_KINDS: dict[Role, str] = {
    "conv": "logits",
    "linear": "logits",
    "add": "logits",
    "probability": "probabilities",
    "argmax": CLASS_NUMBERS,
    "boxes": BOXES,
    "loss": "a loss",
    "metric": "a metric",
}
_KEEP_KIND: tuple[Role, ...] = ("resize", "reshape", "pool", "dropout", "check")


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, with its shape at the declared input size."""

    name: str
    shape: Shape


@dataclass(frozen=True, eq=False)
class Weight:
    """An entry of the state dict, and the Caffe blob that it comes from."""

    array: Array
    layer: Layer
    slot: Slot
    lr_mult: float = 1.0
    decay_mult: float = 1.0

    def holding(self, array: Array) -> "Weight":
        return replace(self, array=array)


@dataclass(frozen=True)
class Module:
    """A constructor call. `arguments` includes those at their default."""

    name: str
    arguments: Mapping[str, Any]
    defaults: Mapping[str, Any]

    def given(self, **arguments: Any) -> "Module":
        return replace(self, arguments={**self.arguments, **arguments})


def module(name: str, *args: Any, **kwargs: Any) -> Module:
    """A call of a stock constructor ("nn.ReLU") or of the runtime's ("Interp")."""
    defaults = library.signature(name)
    arguments = {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}
    if len(arguments) > len(defaults) or library.REQUIRED in arguments.values():
        raise TypeError(f"{name} takes {list(defaults)}, not {args} and {kwargs}")
    return Module(name, arguments, defaults)


@dataclass(frozen=True, eq=False)
class Node:
    """A module called on the inputs, or else an expression over them."""

    name: str
    role: Role
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    layers: tuple[Layer, ...]  # the Caffe layers that it computes, wholly or in part
    module: Module | None = None
    expression: Expr = None
    weights: Mapping[str, Weight] = field(default_factory=dict)
    fixes_size: bool = False  # the output's height and width ignore the input's

    def is_module(self, *names: str) -> bool:
        return self.module is not None and self.module.name in names

    @property
    def arguments(self) -> Mapping[str, Any]:
        return self.module.arguments if self.module else {}


class Step(Protocol):
    """A node, or a group of nodes."""

    @property
    def inputs(self) -> tuple[Value, ...]: ...

    @property
    def outputs(self) -> tuple[Value, ...]: ...


StepT = TypeVar("StepT", bound=Step)


def readers_of(steps: Iterable[StepT]) -> defaultdict[Value, list[StepT]]:
    """The steps that read each value, once for each time that they take it."""
    readers: defaultdict[Value, list[StepT]] = defaultdict(list)
    for step in steps:
        for value in step.inputs:
            readers[value].append(step)
    return readers


def makers_of(steps: Iterable[StepT]) -> dict[Value, StepT]:
    return {value: step for step in steps for value in step.outputs}


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: Mapping[str, Value]  # by Caffe blob name
    tops: Mapping[Layer, tuple[Value, ...]]  # a pass may fuse some of these away
    inference_only: bool = False

    def private_values(self) -> set[Value]:
        """The values that are read just once and are not returned."""
        readers = readers_of(self.nodes)
        once = {value for value, nodes in readers.items() if len(nodes) == 1}
        return once - set(self.outputs.values())

    def output_kinds(self) -> dict[str, str]:
        """What each output holds: "logits", "probabilities", "a loss", and so on."""
        makers, found = makers_of(self.nodes), {}
        for name, value in self.outputs.items():
            node = makers.get(value)
            while node and node.role in _KEEP_KIND:
                node = makers.get(node.inputs[0])
            found[name] = _KINDS.get(node.role if node else "layer", "activations")
        return found

    def replacing(self, changes: Mapping[Node, Iterable[Node]]) -> "Graph":
        """The graph with some nodes each replaced by any number of others."""
        nodes = (new for node in self.nodes for new in changes.get(node, [node]))
        return replace(self, nodes=tuple(nodes))

    def lint(self) -> None:
        """Raise if a value is read before it is made, or is made twice."""
        made = set(self.inputs)
        for node in self.nodes:
            if not made.issuperset(node.inputs) or made.intersection(node.outputs):
                raise AssertionError(f"node {node.name!r} breaks single assignment")
            made.update(node.outputs)
        if not made.issuperset(self.outputs.values()):
            raise AssertionError("an output is never made")

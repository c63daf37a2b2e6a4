"""The model in torch's terms: nodes in running order, each value assigned once."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from caffe2torch.compiler.ir.expressions import Expr
from caffe2torch.compiler.ir.kinds import Meaning, OutputKind
from caffe2torch.compiler.ir.library import BUILT_IN, REQUIRED, Library
from caffe2torch.formats.arrays import Array, Shape
from caffe2torch.net.flow import Flow
from caffe2torch.net.layer import Blob, Layer
from caffe2torch.net.weights import Slot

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


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor, with its shape at the declared input size."""

    name: str
    shape: Shape


# From an entry's values, and its module's whole state, to the Caffe blobs that it sets.
Inverse = Callable[[Array, Mapping[str, Array]], Mapping[Slot, Array]]


@dataclass(frozen=True, eq=False)
class Weight:
    """An entry of the state dict, and the Caffe blob that it comes from."""

    array: Array
    layer: Layer
    slot: Slot
    lr_mult: float = 1.0
    decay_mult: float = 1.0
    is_buffer: bool = False  # a statistic or a table, which no optimizer updates
    inverse: Inverse | None = None  # None if the blob cannot be got back

    def holding(self, array: Array, inverse: Inverse | None = None) -> "Weight":
        return replace(self, array=array, inverse=inverse)

    def reshaped(self, *shape: int) -> "Weight":
        return replace(self, array=self.array.reshape(shape))


class Affine(NamedTuple):
    """`factor * x + shift`, with one number of each for a channel."""

    factor: Array
    shift: Array


@dataclass(frozen=True)
class Module:
    """A constructor call. `arguments` includes those at their default."""

    name: str
    arguments: Mapping[str, Any]
    defaults: Mapping[str, Any]
    unbound: tuple[Any, ...] | None = (
        None  # a plug-in's arguments, until they get names
    )

    def given(self, **arguments: Any) -> "Module":
        return replace(self, arguments={**self.arguments, **arguments})


def module(name: str, *args: Any, **kwargs: Any) -> Module:
    """A call of a stock constructor ("nn.ReLU"), the runtime's or a plug-in's."""
    made = Module(name, kwargs, {}, args)
    return bound(made, BUILT_IN) if name in BUILT_IN else made


def bound(made: Module, library: Library) -> Module:
    """The call with every argument by name."""
    if made.unbound is None:
        return made
    defaults, args = library.signature(made.name), made.unbound
    arguments = {
        **defaults,
        **dict(zip(defaults, args, strict=False)),
        **made.arguments,
    }
    if max(len(args), len(arguments)) > len(defaults) or REQUIRED in arguments.values():
        given = f"{args} and {made.arguments}"
        raise TypeError(f"{made.name} takes {list(defaults)}, not {given}")
    return Module(made.name, arguments, defaults)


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
    resizes: Callable[[Shape], Shape] | None = (
        None  # to its map's size, from its input's
    )
    affine: Affine | None = None  # all that it computes under `eval()`
    macs: int = 0  # the multiply-accumulates of its filters, at the declared size

    def is_module(self, *names: str) -> bool:
        return self.module is not None and self.module.name in names

    @property
    def arguments(self) -> Mapping[str, Any]:
        return self.module.arguments if self.module else {}

    @property
    def is_affine(self) -> bool:
        return bool(self.layers) and all(layer.traits.affine for layer in self.layers)

    @property
    def keeps_range(self) -> bool:
        """Whether it only moves or averages the values of its first input."""
        kept = [x.traits.keeps and not x.traits.joins for x in self.layers]
        return self.role in ("resize", "reshape", "pool", "dropout", "check") or (
            bool(kept) and all(kept)
        )

    @property
    def carried(self) -> tuple[Value, ...]:
        """The inputs whose values it only picks from or averages, if it is such."""
        if self.keeps_range:
            return self.inputs[:1]
        joins = [x.traits.keeps and x.traits.joins for x in self.layers]
        return self.inputs if joins and all(joins) else ()


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Value, ...]
    nodes: tuple[Node, ...]
    outputs: Mapping[str, Value]  # by Caffe blob name
    tops: Mapping[Layer, tuple[Value, ...]]  # a pass may fuse some of these away
    inference_only: bool = False
    meanings: Mapping[str, Meaning] = field(default_factory=dict)  # of the outputs

    @cached_property
    def flow(self) -> Flow[Node]:
        return Flow(self.nodes)

    @cached_property
    def values(self) -> dict[Blob, Value]:
        return {
            blob: value
            for layer, values in self.tops.items()
            for blob, value in zip(layer.tops, values, strict=True)
        }

    def private_values(self) -> set[Value]:
        """The values that a pass may rewrite away: read once, and not returned.

        None is made or read by a layer of unknown traits.
        """
        once = {value for value, nodes in self.flow.readers.items() if len(nodes) == 1}
        for node in self.nodes:
            if not all(layer.traits.known for layer in node.layers):
                once.difference_update(node.inputs, node.outputs)
        return once - set(self.outputs.values())

    def knowing(self, meanings: Mapping[Value, Meaning]) -> "Graph":
        """With the meanings of its outputs, which then outlast every pass."""
        own = {k: meanings.get(value, Meaning()) for k, value in self.outputs.items()}
        return replace(self, meanings=own)

    def output_kinds(self) -> dict[str, OutputKind]:
        return {name: self.meanings[name].kind for name in self.outputs}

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

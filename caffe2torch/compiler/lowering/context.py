"""What a layer's converter works with: its fields, its weights, and new nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from caffe2torch.compiler.ir.expressions import Expr, Input, substitute
from caffe2torch.compiler.ir.graph import Module, Node, Role, Value, Weight, bound
from caffe2torch.compiler.ir.library import Library
from caffe2torch.compiler.lowering.blobs import BlobSupply, check_size
from caffe2torch.compiler.lowering.surgery import fitted, given_blobs
from caffe2torch.dialects.decisions import Dialect
from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.formats import schema
from caffe2torch.formats.arrays import Array, Shape
from caffe2torch.formats.message import Message
from caffe2torch.net.layer import Layer
from caffe2torch.options import Options


@dataclass
class LayerContext:
    source: Layer
    options: Options
    dialect: Dialect
    supply: BlobSupply
    library: Library
    nodes: list[Node] = field(default_factory=list)
    weights_taken: int = 0

    @property
    def fields(self) -> Message:
        """The layer's block of the prototxt. A field left unread is an error."""
        return self.source.fields

    @property
    def pinned_phase(self) -> str | None:
        """The layer's own phase if it overrides the net's, and so `train()` too."""
        return self.source.phase if self.source.phase != self.options.phase else None

    @property
    def saved_blobs(self) -> list[Array]:
        """What the caffemodel holds for this layer, for forks that differ in that."""
        return self.supply.of(self.source)

    @cached_property
    def given(self) -> list[Array]:
        """The layer's first blobs, as far as `--set` supplies them."""
        return given_blobs(self.options, self.source)

    def block(self, *path: str) -> Message:
        """A block of fields, in the schema or not. It is empty if it is not set."""
        found = self.fields
        for name in path:
            found = found.get(name, Message(None))
            if not isinstance(found, Message):
                raise self.error(f"needs {name!r} to be a block, in braces.")
            if name.endswith("filler") and not found.descriptor:
                filler = Message(schema.descriptor("FillerParameter"), found.line)
                filler.entries = found.entries
                found.ignore(*filter(filler.field, found.entries))
                return filler
        return found

    def error(self, cause: str) -> ConversionError:
        """A refusal. `cause` continues "layer 'name' (Type) ...", with the remedy."""
        return self.source.error(cause)

    def axis(self, axis: int, x: Value) -> int:
        """An axis of `x`, counted from the front."""
        rank = len(x.shape)
        if not -rank <= axis < rank:
            raise self.error(
                f"names axis {axis}, but {x.name!r} is {dimensions(x.shape)}."
            )
        return axis % rank

    def expect_rank(self, x: Value, *ranks: int) -> None:
        if len(x.shape) not in ranks:
            raise self.error(
                f"takes {' or '.join(map(str, ranks))} axes, but {x.name!r} is "
                f"{dimensions(x.shape)}."
            )

    def mismatch(self, a: Value, b: Value) -> ConversionError:
        return self.error(
            f"cannot join {a.name!r} ({dimensions(a.shape)}) and {b.name!r} "
            f"({dimensions(b.shape)}). Check the input's size and the layers before."
        )

    def weight(
        self, shape: Sequence[int], filler: Message | None = None, fill: float = 0.0
    ) -> Weight:
        """The layer's next blob. If missing, `filler` makes it, or else `fill`."""
        if filler:
            filler.ignore(*filter(filler.field, filler.entries))
        self.weights_taken += 1
        index, shape = self.weights_taken - 1, tuple(shape)
        slot, blobs = self.supply.slot(self.source, index), self.supply.blobs
        if index < len(self.given):
            blobs[slot] = fitted(self.source, index, self.given[index], shape)
        elif self.given and (filler is None or filler.type == "constant"):
            # As in Caffe, a bias that is neither saved nor set keeps its first value.
            first = filler.value if filler else fill
            blobs.setdefault(slot, np.full(shape, first, np.float32))
        return self.supply.take(self.source, index, shape, filler, fill)

    def constant(self, array: Array) -> Weight:
        """A state-dict entry that is no Caffe blob, such as a table from a file."""
        slot = self.source.key, -1 - len(self.nodes)
        return Weight(array, self.source, slot, 0, 0, is_buffer=True)

    def module(
        self,
        module: Module,
        *inputs: Value,
        shape: Sequence[int] | None = None,
        role: Role = "layer",
        weights: Mapping[str, Weight] | None = None,
        part: str = "",
        **details: Any,
    ) -> Value:
        """Add a module with one output, by default of its first input's shape.

        `weights` is its state dict. `part` names a step other than the main one.
        `details` are Node's other fields.
        """
        shapes = [inputs[0].shape if shape is None else shape]
        extra = {"weights": weights or {}, **details}
        return self.node(inputs, shapes, role, part, module=module, **extra)[0]

    def expression(
        self,
        expr: Expr,
        shape: Sequence[int],
        role: Role = "layer",
        part: str = "",
    ) -> Value:
        """Add an expression with one result, written over values: `call("f", x)`."""
        if isinstance(expr, Value):
            return expr
        return self.expressions(expr, [shape], role, part)[0]

    def expressions(
        self,
        expr: Expr,
        shapes: Sequence[Sequence[int]],
        role: Role = "layer",
        part: str = "",
    ) -> tuple[Value, ...]:
        """Add an expression whose result unpacks into several tensors."""
        inputs: list[Value] = []

        def placeholder(leaf: Expr) -> Expr:
            if not isinstance(leaf, Value):
                return leaf
            inputs.append(leaf)
            return Input(len(inputs) - 1)

        expr = substitute(expr, placeholder)
        return self.node(inputs, shapes, role, part, expression=expr)

    def node(
        self,
        inputs: Sequence[Value],
        shapes: Sequence[Sequence[int]],
        role: Role = "layer",
        part: str = "",
        **details: Any,
    ) -> tuple[Value, ...]:
        """Add a node with any number of outputs; `details` are Node's other fields."""
        name = f"{self.source.name}_{part}" if part else self.source.name
        names = [top.name for top in self.source.tops]
        if part or len(names) != len(shapes):
            names = [name] * len(shapes)
        outputs = tuple(map(self.value, names, shapes))
        layers = (self.source,)
        traits = self.source.traits
        if role == "layer" and not part and (traits.loss or traits.metric):
            role = "loss" if traits.loss else "metric"
        if "module" in details:
            details["module"] = bound(details["module"], self.library)
        self.nodes.append(Node(name, role, tuple(inputs), outputs, layers, **details))
        return outputs

    def value(self, name: str, shape: Sequence[int]) -> Value:
        """A new value. One that a layer returns and no node makes is a model input."""
        checked: Shape = tuple(shape)
        if any(size < 1 for size in checked):
            raise self.error(
                f"would make {name!r} {dimensions(checked)}. Check the input's size "
                "and this layer's fields."
            )
        check_size(self.source, f"a top {name!r}", checked)
        return Value(name, checked)

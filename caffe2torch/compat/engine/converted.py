"""A layer that its converter turned into torch code. Autograd gives its backward."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from caffe2torch.compat.engine.blobs import Blob, Postponed
from caffe2torch.compat.engine.programs import Program, graph_of, tensor_of
from caffe2torch.compat.engine.steps import Step
from caffe2torch.compat.engine.supply import LiveSupply
from caffe2torch.compat.session import SESSION
from caffe2torch.compiler.ir.graph import Graph, Node, Value, Weight
from caffe2torch.compiler.lowering.driver import Lowering
from caffe2torch.formats.arrays import Shape
from caffe2torch.net.layer import Layer

_MOST_PLANS = 256  # for each layer; a detector meets a new size with every image


class Plan(NamedTuple):
    """What a layer becomes for bottoms of some shapes."""

    top_shapes: list[Shape]
    code: list[object]


class Binding(NamedTuple):
    """An entry of a program's state dict."""

    key: str
    tensor: Tensor
    weight: Weight
    is_fixed: bool  # its module never learns it, whatever the prototxt says
    blob: Blob | None  # which holds these very values; else they are computed from some


class Converted(Step):
    def __init__(self, source: Layer, lowering: Lowering) -> None:
        super().__init__(source.name, source.type, source)
        self.source: Layer = source
        self.use(lowering)

    def use(self, lowering: Lowering) -> None:
        """Take the meanings that another caffemodel shows."""
        self.lowering = lowering
        self._plans: dict[tuple[Shape, ...], Plan] = {}
        self._code: list[object] | None = None
        self._bindings: list[Binding] = []
        self._state: object = None
        self.skipped_by: Postponed | None = None  # which made the latest pass for it
        self._tape: tuple[list[Tensor], list[Tensor]] | None = None

    @property
    def supply(self) -> LiveSupply:
        assert isinstance(self.lowering.supply, LiveSupply)
        return self.lowering.supply

    def multipliers(self, index: int) -> tuple[float, float]:
        taken = self.supply.taken[self.source][index]
        nodes = self.lowering.nodes[self.source]
        used = [w for n in nodes for w in n.weights.values() if w.slot == taken.slot]
        weight = next(iter(used), taken)
        return (0, 0) if weight.is_buffer else (weight.lr_mult, weight.decay_mult)

    def fixed_weights(self) -> set[Blob]:
        self._prepare(tuple(blob.shape for blob in self.bottoms))
        return {x.blob for x in self._bindings if x.blob and x.is_fixed}

    def lower(self, bottoms: Sequence[Value]) -> tuple[list[Node], tuple[Value, ...]]:
        """The layer's nodes and tops, with the arrays that the supply has."""
        layer, lowering = self.source, self.lowering
        lowering.values.update(zip(layer.bottoms, bottoms, strict=True))
        lowering.run([layer])
        return lowering.nodes[layer], tuple(lowering.values[top] for top in layer.tops)

    def supply_weights(self) -> None:
        for index, blob in enumerate(self.weights):
            self.supply.blobs[self.supply.slot(self.source, index)] = blob.values.peek()

    def plan(self, shapes: tuple[Shape, ...]) -> Plan:
        if shapes not in self._plans:
            if len(self._plans) > _MOST_PLANS:
                self._plans.clear()
            nodes, tops = self.lower(self._values(shapes))
            self._plans[shapes] = Plan([top.shape for top in tops], _code_of(nodes))
        return self._plans[shapes]

    def graph(self, shapes: Sequence[Shape]) -> tuple[Graph, list[Value]]:
        """The layer alone, and the values that stand for its bottoms."""
        bottoms = self._values(shapes)
        nodes, tops = self.lower(bottoms)
        return graph_of(nodes, bottoms, tops, {self.source: tops}), bottoms

    def reshape(self) -> None:
        shapes = self.plan(tuple(blob.shape for blob in self.bottoms)).top_shapes
        for top, shape in zip(self.tops, shapes, strict=True):
            top.values.reshape(shape)

    def forward(self) -> None:
        tops = self.compute([x.values.tensor(SESSION.device) for x in self.bottoms])
        for top, tensor in zip(self.tops, tops, strict=True):
            top.values.set(tensor)

    def compute(self, bottoms: list[Tensor], is_latest: bool = True) -> list[Tensor]:
        """`backward` follows the latest pass, which a belated one may not be."""
        self._prepare(tuple(tuple(x.shape) for x in bottoms))
        statistics = [x for x in self._bindings if x.weight.is_buffer]
        if learning := self.source.phase == "train" and bool(statistics):
            for blob in self.weights:
                blob.values.before_change()
            before = [x.tensor.clone() for x in statistics]
        if self.needs_backward:
            flags = zip(bottoms, self.propagates, strict=True)
            bottoms = [x.detach().requires_grad_(flag) for x, flag in flags]
        with torch.set_grad_enabled(self.needs_backward):
            tops = self._program(bottoms)
        if is_latest:
            self._tape = (bottoms, tops) if self.needs_backward else None
            self.skipped_by = None
        if learning and not all(
            map(torch.equal, before, (x.tensor for x in statistics))
        ):
            self._keep(statistics)
        return [top.detach().float() for top in tops]

    def backward(self) -> None:
        device = SESSION.device
        if self._tape is None:
            self.compute([blob.values.tensor(device) for blob in self.bottoms])
        assert self._tape
        bottoms, tops = self._tape
        ends = [
            pair for pair in zip(tops, self.tops, strict=True) if pair[0].requires_grad
        ]
        sources = [*bottoms, *(binding.tensor for binding in self._bindings)]
        sources = [tensor for tensor in sources if tensor.requires_grad]
        if not (ends and sources):
            return
        found = torch.autograd.grad(
            [tensor for tensor, _ in ends],
            sources,
            [blob.gradient.tensor(device).reshape_as(tensor) for tensor, blob in ends],
            retain_graph=True,
            allow_unused=True,
        )
        gradients = dict(zip(sources, found, strict=True))
        for tensor, blob in zip(bottoms, self.bottoms, strict=True):
            if (gradient := gradients.get(tensor)) is not None:
                blob.gradient.set(gradient)
        for binding in self._bindings:
            if (gradient := gradients.get(binding.tensor)) is not None:
                for blob, part in self._in_blobs(binding, gradient):
                    total = blob.gradient.tensor(device)
                    blob.gradient.set(total.add_(part.reshape_as(total)))

    def _in_blobs(self, binding: Binding, values: Tensor) -> list[tuple[Blob, Tensor]]:
        """Values in the layout of a state-dict entry, in those of Caffe's blobs.

        A converter only reorders a weight that learns, so that holds for gradients too.
        """
        if binding.blob:
            return [(binding.blob, values)]
        if binding.weight.inverse is None:
            return []
        state = {
            x.key.partition(".")[2]: x.tensor.detach().cpu().numpy()
            for x in self._bindings
        }
        arrays = binding.weight.inverse(values.cpu().numpy(), state)
        return [
            (blob, tensor_of(arrays[slot]).to(values.device))
            for index, blob in enumerate(self.weights)
            if (slot := self.supply.slot(self.source, index)) in arrays
        ]

    def _values(self, shapes: Sequence[Shape]) -> list[Value]:
        names = (blob.name for blob in self.source.bottoms)
        return list(map(Value, names, shapes))

    def _prepare(self, shapes: tuple[Shape, ...]) -> None:
        """Bring the program up to date with the shapes, the weights and the device."""
        code, device = self.plan(shapes).code, SESSION.device
        state = device, [blob.values.version for blob in self.weights]
        if code == self._code and state == self._state:
            return
        bound = [x.blob for x in self._bindings]
        is_direct = None not in bound and set(bound) == set(self.weights)
        if code != self._code or not is_direct:
            self._build(shapes)
            self._code = code
        self._program.module.to(device)
        learns = dict(zip(self.weights, self.learns, strict=False))
        tensors = self._program.module.state_dict(keep_vars=True)
        self._bindings = [x._replace(tensor=tensors[x.key]) for x in self._bindings]
        for _, tensor, weight, is_fixed, blob in self._bindings:
            if blob:
                tensor.data = blob.values.tensor(device).view(weight.array.shape)
            wanted = learns.get(blob, False) if blob else bool(weight.lr_mult)
            tensor.requires_grad_(wanted and not is_fixed)
        self._state = state

    def _build(self, shapes: tuple[Shape, ...]) -> None:
        self.supply_weights()
        graph, bottoms = self.graph(shapes)
        self._program = Program(graph, bottoms, self.lowering.sources.registry.library)
        self._program.module.train(self.lowering.sources.options.phase == "train")
        tensors, self._bindings = self._program.module.state_dict(keep_vars=True), []
        for key, weight in self._program.weights():
            tensor, blob = tensors[key], self._blob_behind(weight)
            is_fixed = weight.is_buffer or (
                bool(weight.lr_mult) and not tensor.requires_grad
            )
            self._bindings.append(Binding(key, tensor, weight, is_fixed, blob))

    def _blob_behind(self, weight: Weight) -> Blob | None:
        for blob in self.weights:
            array = blob.values.peek()
            is_whole = weight.array.size == array.size and weight.array.flags.contiguous
            if is_whole and np.may_share_memory(weight.array, array):
                return blob
        return None

    def _keep(self, statistics: list[Binding]) -> None:
        """Bring the blobs up to date with what a forward pass has learned."""
        device = SESSION.device
        for binding in statistics:
            for blob, values in self._in_blobs(binding, binding.tensor):
                own = blob.values.tensor(device)
                blob.values.set(own.copy_(values.reshape_as(own)))
        self._state = device, [blob.values.version for blob in self.weights]


def _code_of(nodes: Sequence[Node]) -> list[object]:
    return [(node.module, node.expression) for node in nodes]

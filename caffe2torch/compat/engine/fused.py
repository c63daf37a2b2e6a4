"""Neighbouring layers, run as one optimized model while nobody looks inside."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from caffe2torch.compat.engine.blobs import Memory
from caffe2torch.compat.engine.converted import Converted
from caffe2torch.compat.engine.programs import Program, graph_of
from caffe2torch.compat.engine.steps import Split, Step
from caffe2torch.compat.session import SESSION
from caffe2torch.compiler.ir.graph import Node, Value
from caffe2torch.compiler.passes import run_passes
from caffe2torch.formats.arrays import Shape
from caffe2torch.options import Options

_MOST_SIZES = 256


def can_fuse(step: Step) -> bool:
    """Whether running it later gives the same values, of a shape that is known now."""
    if not isinstance(step, Converted):
        return isinstance(step, Split)
    layer = step.source
    carries_state = "cont" in layer.traits.bottoms.values()
    is_pure = layer.phase == "test" and not (layer.is_random or carries_state)
    return is_pure and layer.traits.known and not layer.traits.discrete


class Fused:
    """Makes only the blobs that are `wanted` or that the script reads.

    The others are owed: reading one runs the layers in turn, on the same inputs. A
    script that keeps changing weights, or what it reads, is optimized ever more rarely.
    """

    def __init__(self, steps: Sequence[Step], wanted: Collection[Memory]) -> None:
        self.steps = [step for step in steps if isinstance(step, Converted)]
        inputs: dict[Memory, None] = {}
        made: dict[Memory, None] = {}
        for step in self.steps:
            inputs.update(
                (x.values, None) for x in step.bottoms if x.values not in made
            )
            made.update((x.values, None) for x in step.tops)
        self.inputs, self.made = list(inputs), list(made)
        self.wanted = {x for x in made if x in wanted or x in inputs}
        self._program: Program | None = None
        self._returned: list[Memory] = []
        self._state: object = None
        self._code: list[object] = []
        self._shapes: dict[tuple[Shape, ...], list[Shape] | None] = {}
        self._owed_from: list[Tensor] | None = None
        self._wait = self._patience = 0

    def forward(self) -> None:
        watched = {x for x in self.made if x.is_held or x.was_read} | self.wanted
        for memory in self.made:
            memory.was_read = False
        inputs = [memory.tensor(SESSION.device) for memory in self.inputs]
        sizes, state = tuple(x.shape for x in self.inputs), self._weights_state()
        if self._program and not (
            state == self._state
            and watched.issubset(self._returned)
            and self._shapes_at(sizes)
        ):
            self._program = None
            self._wait, self._patience = self._patience, 2 * self._patience + 1
        self._owed_from = None
        if self._program is None and (self._wait or state != self._weights_state()):
            self._wait = max(self._wait - 1, 0)
            for step in self.steps:
                step.forward()
            return
        if self._program is None:
            self._program, self._state = self._optimized(sizes, watched), state
        with torch.no_grad():
            tops = self._program(inputs)
        for memory, shape in zip(self.made, self._shapes_at(sizes) or (), strict=True):
            if memory not in watched:
                memory.postpone(shape, self)
        for memory, tensor in zip(self._returned, tops, strict=True):
            memory.set(tensor.float())
        for step in self.steps:
            step.skipped_by = self
        self._owed_from = inputs

    def settle(self) -> None:
        inputs, self._owed_from = self._owed_from, None
        owes_values = any(memory.owed_by is self for memory in self.made)
        owes_tapes = any(x.needs_backward and x.skipped_by is self for x in self.steps)
        if inputs is None or not (owes_values or owes_tapes):
            return
        values = dict(zip(self.inputs, inputs, strict=True))
        for step in self.steps:
            bottoms = [values[x.values].to(SESSION.device) for x in step.bottoms]
            tops = step.compute(bottoms, is_latest=step.skipped_by is self)
            values.update(zip((x.values for x in step.tops), tops, strict=True))
        for memory in self.made:
            if memory.owed_by is self:
                memory.set(values[memory])

    def _weights_state(self) -> object:
        """It differs on every call while the script holds a weight's array."""
        versions = [x.values.version for step in self.steps for x in step.weights]
        return SESSION.device, versions

    def _plan(self, sizes: tuple[Shape, ...]) -> tuple[list[Shape], list[object]]:
        shapes, code = dict(zip(self.inputs, sizes, strict=True)), list[object]()
        for step in self.steps:
            plan = step.plan(tuple(shapes[blob.values] for blob in step.bottoms))
            tops = (blob.values for blob in step.tops)
            shapes.update(zip(tops, plan.top_shapes, strict=True))
            code.append(plan.code)
        return [shapes[memory] for memory in self.made], code

    def _shapes_at(self, sizes: tuple[Shape, ...]) -> list[Shape] | None:
        """The shape of each blob, or None if these sizes need other code."""
        if sizes not in self._shapes:
            if len(self._shapes) > _MOST_SIZES:
                self._shapes.clear()
            shapes, code = self._plan(sizes)
            self._shapes[sizes] = shapes if code == self._code else None
        return self._shapes[sizes]

    def _optimized(self, sizes: tuple[Shape, ...], watched: set[Memory]) -> Program:
        self._shapes, self._code = {}, self._plan(sizes)[1]
        self._returned = [x for x in self.made if x in watched] or self.made[-1:]
        inputs = [Value("x", shape) for shape in sizes]
        values = dict(zip(self.inputs, inputs, strict=True))
        nodes: list[Node] = []
        tops = {}
        for step in self.steps:
            step.supply_weights()
            own, tops[step.source] = step.lower(
                [values[x.values] for x in step.bottoms]
            )
            nodes += own
            made = (blob.values for blob in step.tops)
            values.update(zip(made, tops[step.source], strict=True))
            for blob in step.weights:
                blob.values.needed_by.add(self)
        graph = graph_of(nodes, inputs, [values[x] for x in self._returned], tops)
        library = self.steps[0].lowering.sources.registry.library
        program = Program(run_passes(graph, Options(optimize=True)), inputs, library)
        program.module.to(SESSION.device)
        return program

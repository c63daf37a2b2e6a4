"""Walks along the flow of data: of a net's layers, or of a graph's nodes."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable
from typing import Any, Generic, Protocol, TypeVar

V = TypeVar("V", bound=Hashable)
V_co = TypeVar("V_co", bound=Hashable, covariant=True)


class Step(Protocol[V_co]):
    @property
    def inputs(self) -> tuple[V_co, ...]: ...
    @property
    def outputs(self) -> tuple[V_co, ...]: ...


StepT = TypeVar("StepT", bound=Step[Any])


def makers_of(steps: Iterable[StepT]) -> dict[Any, StepT]:
    return {value: step for step in steps for value in step.outputs}


def readers_of(steps: Iterable[StepT]) -> defaultdict[Any, list[StepT]]:
    """The steps that read each value, once for each time that they take it."""
    readers: defaultdict[Any, list[StepT]] = defaultdict(list)
    for step in steps:
        for value in step.inputs:
            readers[value].append(step)
    return readers


class Flow(Generic[StepT]):
    """Steps in running order. A walk costs only as much as it finds."""

    def __init__(self, steps: Iterable[StepT]) -> None:
        self.order = {step: at for at, step in enumerate(steps)}
        self.makers, self.readers = makers_of(self.order), readers_of(self.order)

    def upstream(
        self,
        values: Iterable[V],
        known: Container[V] = (),
        through: Callable[[StepT], Iterable[V]] = lambda step: step.inputs,
    ) -> list[StepT]:
        """The steps, in order, that compute the values from the known ones."""
        found, waiting = set(), list(values)
        while waiting:
            step = self.makers.get(waiting.pop())
            if step and step not in found:
                found.add(step)
                waiting += (value for value in through(step) if value not in known)
        return sorted(found, key=self.order.__getitem__)

    def downstream(
        self,
        values: Iterable[V],
        through: Callable[[StepT, V], Iterable[V]] = lambda step, _: step.outputs,
    ) -> set[V]:
        """The values, and all that are computed from them."""
        waiting = list(reached := set(values))
        while waiting:
            value = waiting.pop()
            for step in self.readers[value]:
                waiting += (new := set(through(step, value)) - reached)
                reached |= new
        return reached

"""Groups of nodes that become one module, and how to tell that two are alike."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from caffe2torch.compiler.ir.graph import Node, Value
from caffe2torch.net.flow import makers_of, readers_of

CLASS_COST = 8  # a chain gets a class if that saves at least so many attributes

Kind = Literal["unit", "branch", "block", "path", "stage", "head", "tower", "model"]


@dataclass(frozen=True, eq=False)
class Group:
    kind: Kind
    name: str
    items: tuple["Item", ...]
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]

    @property
    def role(self) -> str:
        """A unit acts as its first layer does."""
        return self.items[0].role if self.kind == "unit" else self.kind

    @cached_property
    def signature(self) -> str:
        """Equal for groups that differ at most in their modules' arguments."""
        made = [*self.inputs, *(value for item in self.items for value in item.outputs)]
        number = {value: index for index, value in enumerate(made)}
        steps = (
            f"{signature(item)}{[number[value] for value in item.inputs]}"
            for item in self.items
        )
        # A tower's class takes no arguments, so those must be equal too.
        fixed = [x.arguments for x in nodes_in(self)] if self.kind == "tower" else ""
        return (
            f"{self.kind}({' '.join(steps)}){fixed}{[number[x] for x in self.outputs]}"
        )

    @cached_property
    def is_chain(self) -> bool:
        """Whether nn.Sequential can run it."""
        feeds = [self.inputs, *(item.outputs for item in self.items)]
        return len(self.outputs) == 1 and all(
            is_module(item) and len(feed) == 1 and item.inputs == feed
            for item, feed in zip(self.items, feeds, strict=False)
        )


Item = Node | Group


def is_module(item: Item) -> bool:
    return isinstance(item, Group) or item.module is not None


def is_group(item: Item, *kinds: Kind) -> bool:
    return isinstance(item, Group) and item.kind in kinds


def signature(item: Item) -> str:
    if isinstance(item, Group):
        return item.signature
    code = item.module.name if item.module else repr(item.expression)
    return f"{code}:{item.role}:{len(item.outputs)}"


def group(kind: Kind, name: str, items: Sequence[Item]) -> Group:
    """Items with one way out, at the last."""
    made = makers_of(items)
    taken = dict.fromkeys(v for item in items for v in item.inputs if v not in made)
    return Group(kind, name, tuple(items), tuple(taken), items[-1].outputs)


def walk(items: Iterable[Item]) -> Iterator[Item]:
    """Every item at every depth, each group after its own items."""
    for item in items:
        if isinstance(item, Group):
            yield from walk(item.items)
        yield item


def nodes_in(item: Item) -> list[Node]:
    return [node for node in walk([item]) if isinstance(node, Node)]


class Connections:
    """Items in running order, kept up to date as some are merged into groups."""

    def __init__(self, items: Iterable[Item], returned: Iterable[Value]) -> None:
        self.position: dict[Item, int] = {item: at for at, item in enumerate(items)}
        self.makers = makers_of(self.position)
        self.readers = readers_of(self.position)
        self.returned = set(returned)

    def items(self) -> list[Item]:
        return sorted(self.position, key=self.position.__getitem__)

    def successor(self, item: Item, most_inputs: int = 1) -> Item | None:
        """The item that alone reads this one's result, as its first or only input."""
        if len(item.outputs) != 1 or item.outputs[0] in self.returned:
            return None
        readers = self.readers[item.outputs[0]]
        if len(readers) != 1 or readers[0].inputs[0] is not item.outputs[0]:
            return None
        simple = len(readers[0].inputs) <= most_inputs and len(readers[0].outputs) == 1
        return readers[0] if simple else None

    def stays_within(self, value: Value, items: Iterable[Item]) -> bool:
        inside = set(items)
        return value not in self.returned and all(
            r in inside for r in self.readers[value]
        )

    def merge(self, merged: Group) -> None:
        self.position[merged] = max(map(self.position.pop, merged.items))
        self.makers.update(dict.fromkeys(merged.outputs, merged))
        for item in merged.items:
            for value in item.inputs:
                self.readers[value].remove(item)
        for value in merged.inputs:
            self.readers[value].append(merged)

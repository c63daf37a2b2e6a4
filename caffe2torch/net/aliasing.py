"""Blobs that are one piece of memory in Caffe.

The tops of Split, Flatten and Reshape are views of their bottom, so a layer that works
in place on one of them changes them all. Here every value is its own, so a step is
added that brings each of the others up to date before it is next used.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from caffe2torch.formats.message import Message
from caffe2torch.net.layer import made_up_layer
from caffe2torch.net.traits import TraitsTable, traits_of

SHARED_MEMORY = "SharedMemory"  # the type of that step


@dataclass
class _Memory:
    writes: int = 0
    last_written: str = ""  # the blob through which


def with_shared_memory(
    layers: list[Message], phase: str, table: TraitsTable
) -> Iterator[Message]:
    memory: dict[str, _Memory] = {}
    seen: dict[str, int] = {}  # how many of its memory's writes a blob's value holds

    def refreshed(names: list[str], line: int) -> Iterator[Message]:
        for name in names:
            if name in memory and seen[name] < memory[name].writes:
                seen[name] = memory[name].writes
                both = [name, memory[name].last_written]
                yield made_up_layer(
                    " from ".join(both), SHARED_MEMORY, both, name, line
                )

    for layer in layers:
        bottoms, tops, traits = layer.bottom, layer.top, traits_of(layer, table)
        yield from refreshed(bottoms, layer.line)
        yield layer
        if traits.view and len(bottoms) == 1:
            shared = memory.setdefault(bottoms[0], _Memory())
            for name in (*bottoms, *tops):
                memory[name], seen[name] = shared, shared.writes
            continue
        idle = traits.idle and layer.get("phase", phase).lower() == "test"
        for name, top in zip(bottoms, tops, strict=False):
            if name == top and name in memory and not idle:
                seen[name] = memory[name].writes = memory[name].writes + 1
                memory[name].last_written = name
    yield from refreshed(list(memory), layers[-1].line)

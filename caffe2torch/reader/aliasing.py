"""Blobs that are one piece of memory in Caffe.

The tops of Split, Flatten and Reshape are views of their bottom, so a layer that works
in place on one of them changes them all. Here every value is its own, so a step is
added that brings each of the others up to date before it is next used.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from caffe2torch.reader import schema
from caffe2torch.reader.message import Message

SHARED_MEMORY = "SharedMemory"  # the type of that step


@dataclass
class _Memory:
    writes: int = 0
    last_written: str = ""  # the blob through which


def with_shared_memory(layers: list[Message], phase: str) -> Iterator[Message]:
    memory: dict[str, _Memory] = {}
    seen: dict[str, int] = {}  # how many of its memory's writes a blob's value holds

    def refreshed(names: list[str], line: int) -> Iterator[Message]:
        for name in names:
            if name in memory and seen[name] < memory[name].writes:
                seen[name] = memory[name].writes
                yield _refresh(name, memory[name].last_written, line)

    for layer in layers:
        bottoms, tops = layer.bottom, layer.top
        yield from refreshed(bottoms, layer.line)
        yield layer
        if _makes_views(layer):
            shared = memory.setdefault(bottoms[0], _Memory())
            for name in (*bottoms, *tops):
                memory[name], seen[name] = shared, shared.writes
            continue
        for name, top in zip(bottoms, tops, strict=False):
            if name == top and name in memory and not _is_idle(layer, phase):
                seen[name] = memory[name].writes = memory[name].writes + 1
                memory[name].last_written = name
    yield from refreshed(list(memory), layers[-1].line)


def _makes_views(layer: Message) -> bool:
    if len(layer.bottom) != 1:
        return False
    if layer.type == "Permute":
        order = layer.permute_param.order
        return bool(order == list(range(len(order))))
    if layer.type == "Slice":
        return len(layer.top) == 1
    return layer.type in ("Split", "Flatten", "Reshape", "Concat")


def _is_idle(layer: Message, phase: str) -> bool:
    """Whether it is a plain Dropout at test. Saying no costs only a needless step."""
    plain = set(layer.dropout_param.entries) <= {"dropout_ratio"}
    phase = layer.get("phase", phase).lower()
    return plain and phase == "test" and bool(layer.type == "Dropout")


def _refresh(name: str, source: str, line: int) -> Message:
    layer = Message(schema.descriptor("LayerParameter"), line)
    layer.add("name", f"{name} from {source}")
    layer.add("type", SHARED_MEMORY)
    layer.add("bottom", name)
    layer.add("bottom", source)
    layer.add("top", name)
    return layer

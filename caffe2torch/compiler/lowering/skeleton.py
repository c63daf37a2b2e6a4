"""The start of a plug-in for unknown types. A file's text appears only as literals."""

import keyword
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

from caffe2torch.compiler.lowering.dispatch import HARMLESS
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.formats.message import Message
from caffe2torch.net.layer import Layer
from caffe2torch.net.weights import SavedWeights

MOST_FIELDS = 30

_HEAD = """\
import torch

from caffe2torch.plugin import converts, module"""
_LAYER = """

class {name}(torch.nn.Module):
    def __init__(self{arguments}):
        super().__init__(){attributes}

    def forward(self{bottoms}):
        raise NotImplementedError


@converts({kind!r})
def convert_{name_lower}(layer{bottoms}):{reads}
    weights = {{{weights}}}
    made = module({name!r}{arguments})
    return {result}"""


def skeleton(layers: Sequence[Layer], sources: Sources) -> list[str]:
    taken, saved = sources.registry.library.names, sources.weights
    return [_HEAD, *(_layer_code(layer, saved, taken) for layer in layers)]


def _layer_code(layer: Layer, saved: SavedWeights, taken: set[str]) -> str:
    stem = layer.kind.rpartition(".")[2]
    name = _identifier(stem[:1].upper() + stem[1:], "Layer", taken)
    count = len(layer.bottoms)
    bottoms = ["x"] if count == 1 else [f"x{n}" for n in range(count)]
    local = {"self", "layer", "module", "made", "weights", "torch", "super", "tuple"}
    local.update(bottoms)
    reads, arguments = [], []
    for path, values in islice(_settings(layer.fields), MOST_FIELDS):
        variable = _identifier(path[-1].lower(), "field", local)
        if isinstance(values[0], Message):
            reads.append(f"{variable} = layer.block({_literals(path)})")
            continue
        block, field = f"layer.block({_literals(path[:-1])})", repr(path[-1])
        read = f"tuple({block}.all({field}))" if values[1:] else f"{block}.get({field})"
        reads.append(f"{variable} = {read}  # {_literals(values[:8])[:60]}")
        arguments.append(variable)
    blobs = {f"blob{n}": blob.shape for n, blob in enumerate(saved.of(layer))}
    attributes = [f"{argument} = {argument}" for argument in arguments]
    attributes += (
        f"{k} = torch.nn.Parameter(torch.empty({s}))" for k, s in blobs.items()
    )
    shape, inputs = f"{bottoms[0]}.shape" if bottoms else "(1,)", ", ".join(bottoms)
    if len(layer.tops) == 1 and bottoms:
        result = f"layer.module(made, {inputs}, shape={shape}, weights=weights)"
    else:
        shapes = f"[{shape}] * {len(layer.tops)}"
        result = f"layer.node([{inputs}], {shapes}, module=made, weights=weights)"
    return _LAYER.format(
        name=name,
        name_lower=name.lower(),
        kind=layer.kind,
        arguments="".join(f", {argument}" for argument in arguments),
        bottoms="".join(f", {bottom}" for bottom in bottoms),
        attributes="".join(f"\n        self.{line}" for line in attributes),
        reads="".join(f"\n    {line}" for line in reads),
        weights=", ".join(f"{k!r}: layer.weight({s})" for k, s in blobs.items()),
        result=result,
    )


def _settings(
    fields: Message, path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], list[object]]]:
    """The path and values of each field that a function must read."""
    for name, entries in fields.entries.items():
        values = [entry.value for entry in entries]
        if name in HARMLESS and not path:
            continue
        if path == ("python_param",) and name != "param_str":
            continue
        if isinstance(values[0], Message) and not name.endswith("filler"):
            yield from _settings(values[0], (*path, name))
        else:
            yield (*path, name), values


def _literals(values: Iterable[object]) -> str:
    return ", ".join(map(repr, values))


def _identifier(text: str, kind: str, taken: set[str]) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "", text)[:40]
    name = name if name[:1].isalpha() else kind + name
    while name in taken or keyword.iskeyword(name):
        name += "_"
    taken.add(name)
    return name

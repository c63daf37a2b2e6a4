"""What `convert` prints when it is done."""

import keyword
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import zip_longest
from pathlib import Path

from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.emit.printer import string
from caffe2torch.compiler.preprocessing.offering import introduction
from caffe2torch.compiler.preprocessing.spec import NO_SIZE
from caffe2torch.errors import dimensions, listing, printable
from caffe2torch.formats.prototxt import decode
from caffe2torch.formats.templates import placeholders
from caffe2torch.net.declared_shapes import hints


def summary(conversion: Conversion, folder: Path) -> str:
    tree, graph, dialect = conversion.tree, conversion.tree.graph, conversion.dialect
    count = sum(weight.array.size for weight in tree.weights.values())
    rows = [("input", f"{v.name} ({dimensions(v.shape)})") for v in graph.inputs]
    rows += [
        ("output", f"{name} ({dimensions(graph.outputs[name].shape)}), {kind}")
        for name, kind in graph.output_kinds().items()
    ]
    if preprocessing := conversion.preprocessing:
        need = "--size" if preprocessing.doubt == NO_SIZE else "--preset or --mean"
        advice = "" if preprocessing.is_known else f"; `run` will need {need}"
        rows.append(("images", preprocessing.describe() + advice))
    rows += zip_longest(["dialect"], dialect.describe(), fillvalue="")
    if known := dialect.known:
        is_open = not (preprocessing and preprocessing.is_known)
        blobs = [blob.name for blob in conversion.net.flow.makers]
        rows.append(("known", introduction(known, blobs, is_open)))
    rows += [("warning", text) for text in conversion.suspects]
    rows += [(label, text) for label, text in _notes(conversion) if text]
    lines = [
        f"Wrote {folder}: {len(graph.tops)} layers, {count:,} weights",
        *(f"  {label:10}{text}" for label, text in rows),
        "",
        "Load it with:",
        *(f"  {line}" for line in _load_lines(folder)),
    ]
    return "\n".join(map(printable, lines))


def _notes(conversion: Conversion) -> Iterator[tuple[str, str]]:
    """Where the model is not simply the files' net with the files' weights."""
    net, saved, graph = conversion.net, conversion.weights, conversion.tree.graph
    if net.file is saved.file:
        yield "net", "the one in the caffemodel, as it was trained"
    if any(layer.is_data for layer in graph.tops):
        yield "data", "its data layers are inputs, which take prepared values"
    if guessed := listing(_guessed_inputs(conversion)):
        yield "guessed", f"a shape of {guessed} that fits, since the files give none"
    if any(
        net.fields.get(f"default_forward_{x}", "FLOAT") != "FLOAT"
        for x in ("type", "math")
    ):
        yield "precision", "float32, though the net asks NVCaffe for another"
    filled, fixed = conversion.initialized, conversion.supply.fixed
    for filler in sorted(set(fixed.values())):
        yield filler, listing(one.key for one in filled if fixed.get(one) == filler)
    yield "untrained", listing(one.key for one in filled if one not in fixed)
    trees = filter(None, (conversion.tree, conversion.criterion))
    used = {layer.key for tree in trees for layer in tree.graph.tops}
    left_out = (layer.key for layer in saved.counts if layer.key not in used)
    if unused := listing([*(x for x in saved.unused if x not in used), *left_out]):
        yield "unused", f"the saved {unused}"
    if defines := conversion.options.defines:
        names = placeholders(decode(net.file.data))
        if spare_names := listing(name for name in defines if name not in names):
            yield "unused", f"--define {spare_names}: the net has no such placeholder"
    for layer in (layer for layer in net.layers if not layer.traits.known):
        named = f"{layer.key!r}, of the unknown type {layer.kind!r}"
        if layer.is_input:
            yield "left out", f"{named}: it has no bottoms, so its tops are inputs"
        elif layer.key not in used:
            yield "left out", f"{named}: no output needs it"
    if not conversion.objective:
        spare = (x.key for x in net.layers if x.traits.known and x.key not in used)
        yield "left out", listing(spare)


def _guessed_inputs(conversion: Conversion) -> Iterator[str]:
    graph, given = conversion.tree.graph, conversion.options.input_shapes or {}
    taken = {value.name for value in graph.inputs}.difference(given)
    for layer in (layer for layer in graph.tops if layer.is_input):
        for top, hint in zip(layer.tops, hints(layer), strict=True):
            if top.name in taken and not hint.is_complete:
                yield top.name


def _load_lines(folder: Path) -> list[str]:
    parts = folder.parts
    if all(
        p.isascii() and p.isidentifier() and not keyword.iskeyword(p) for p in parts
    ):
        # An installed package of the same name, such as `test`, would be found first.
        rival = find_spec(parts[0]) if parts else None
        if not (rival and rival.origin):
            return [f"from {'.'.join([*parts, 'model'])} import load", "model = load()"]
    return [
        f"import sys; sys.path.insert(0, {string(str(folder))})",
        "from model import load; model = load()",
    ]

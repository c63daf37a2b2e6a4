"""What `convert` prints when it is done."""

import keyword
from importlib.util import find_spec
from pathlib import Path

from caffe2torch.emit.model_file import output_kinds
from caffe2torch.emit.printer import string
from caffe2torch.errors import dimensions, listing, printable
from caffe2torch.pipeline import Conversion


def summary(conversion: Conversion, folder: Path) -> str:
    tree, graph, dialect = conversion.tree, conversion.tree.graph, conversion.dialect
    count = sum(weight.array.size for weight in tree.weights.values())
    rows = [("input", f"{v.name} ({dimensions(v.shape)})") for v in graph.inputs]
    rows += [
        ("output", f"{name} ({dimensions(graph.outputs[name].shape)}), {kind}")
        for name, kind in output_kinds(graph).items()
    ]
    rows += [("dialect", line) for line in dialect.describe()]
    if conversion.initialized:
        rows.append(
            ("untrained", listing(layer.key for layer in conversion.initialized))
        )
    if conversion.weights.unused:
        rows.append(("unused", f"the saved {listing(conversion.weights.unused)}"))
    lines = [
        f"Wrote {folder}: {len(graph.tops)} layers, {count:,} weights",
        *(f"  {label:10}{text}" for label, text in rows),
        "",
        "Load it with:",
        *(f"  {line}" for line in _load_lines(folder)),
    ]
    return "\n".join(map(printable, lines))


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

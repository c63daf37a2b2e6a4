"""Writes layers.md from the registry: python docs/layer_table.py"""

import inspect
from collections import defaultdict
from pathlib import Path

from caffe2torch.compiler.lowering.registry import built_in
from caffe2torch.dialects.topics import STOCK

PAGE = Path(__file__).with_name("layers.md")
HEAD = """\
# Layers

The layer types that convert. A name in brackets is the [dialect](dialects.md) that
gives a type this meaning, and a dotted name is a Python layer's module and class. The
V0 and V1 spellings convert too. Add others with a [plug-in](plugins.md).

`python docs/layer_table.py` writes this page.
"""


def page() -> str:
    families = defaultdict(list)
    for kind, meanings in sorted(built_in().converters.items()):
        for meaning, function in sorted(meanings.items(), key=lambda m: m[0] != STOCK):
            name = f"`{kind}`" if meaning == STOCK else f"`{kind}` ({meaning})"
            summary = inspect.getdoc(function).splitlines()[0].replace("|", "\\|")
            file = inspect.getmodule(function)
            is_fork = ".forks." in file.__name__
            family = file.__name__.rpartition(".")[2] if is_fork else ""
            families[f"The fork `{family}`" if is_fork else "Stock Caffe"].append(
                f"| {name} | {summary} |\n"
            )
    tables = (
        f"\n## {family}\n\n| Type | In PyTorch |\n|---|---|\n{''.join(rows)}"
        for family, rows in sorted(families.items())
    )
    return HEAD + "".join(tables)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")

"""A stand-alone Python file: our text, and the imports and runtime that it uses."""

import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from caffe2torch.compiler.emit import printer
from caffe2torch.compiler.ir.library import BUILT_IN, STANDARD_IMPORTS, Library

# A name that is no attribute or keyword argument. Strings match only to be skipped.
_FREE_NAME = re.compile(
    r'"""(?:[^"\\]|\\.)*"""|"(?:[^"\\]|\\.)*"|\'(?:[^\'\\]|\\.)*\''
    r"|(?<![\w.])(\w+)\b(?!=)",
    re.DOTALL,
)


def source_file(
    description: Iterable[str],
    definitions: Sequence[Sequence[str]] = (),
    library: Library = BUILT_IN,
    exports: Iterable[str] = (),
    leaves: Collection[str] = (),
) -> str:
    """`definitions` are lists of lines. `exports` come from the runtime as well.

    `leaves` are the copied classes that `torch.fx` is not to look into.
    """
    own = ["\n".join(lines) for lines in definitions]
    used = dict.fromkeys(name for text in own for name in _FREE_NAME.findall(text))
    wanted = [*exports, *(name for name in used if name in library)]
    wanted = ["fx_leaf"] * bool(leaves) + wanted
    copied = library.definitions(wanted)
    imports = {line for name, line in STANDARD_IMPORTS.items() if name in used}
    imports.update(*(definition.imports for definition in copied))
    head = "\n".join(printer.docstring(description, 0)) + "\n\n" + _imports(imports)
    parts = [_as_leaf(x.text) if x.name in leaves else x.text for x in copied] + own
    # isort leaves one blank line before a constant, and two before a definition.
    gap = "\n\n\n" if parts[0].startswith(("class ", "def ", "@")) else "\n\n"
    return head + gap + "\n\n\n".join(parts) + "\n"


def _as_leaf(text: str) -> str:
    return re.sub("(?m)^class ", "@fx_leaf\nclass ", text, count=1)


def _imports(statements: Iterable[str]) -> str:
    """Sorted and merged as isort does."""
    names: defaultdict[str, list[str]] = defaultdict(list)
    merged = []
    for statement in statements:
        origin, _, name = statement.partition("import ")
        if origin and " as " not in name:
            names[origin].append(name)
        else:
            merged.append(statement)
    merged += (f"{origin}import {', '.join(sorted(n))}" for origin, n in names.items())
    sections: tuple[list[str], ...] = ([], [], [])
    for line in sorted(merged, key=lambda s: (s.startswith("from"), s.lower().split())):
        package = line.split()[1].partition(".")[0]
        rank = (package != "__future__") + (package not in sys.stdlib_module_names)
        sections[rank].append(line)
    return "\n\n".join("\n".join(section) for section in sections if section)

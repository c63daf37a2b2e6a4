"""The modules that emitted code can use, known without importing torch.

Stock modules are listed here by signature. The runtime's, and those of plug-ins, are
read from their source.
"""

import ast
import symtable
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from caffe2torch.runtime import files_by_name

REQUIRED = ...

_CONV = "in_channels, out_channels, kernel_size, stride=1, padding=0"
_NORM = "num_features, eps=1e-5, momentum=0.1, affine=True"
# The arguments that layers use, in torch's order. A test holds them to torch's own.
STOCK_SIGNATURES = {
    "nn.AdaptiveAvgPool2d": "output_size",
    "nn.AdaptiveAvgPool3d": "output_size",
    "nn.AdaptiveMaxPool2d": "output_size",
    "nn.AdaptiveMaxPool3d": "output_size",
    "nn.AvgPool2d": "kernel_size, stride=None, padding=0, ceil_mode=False",
    "nn.BatchNorm2d": _NORM,
    "nn.Conv1d": f"{_CONV}, dilation=1, groups=1, bias=True",
    "nn.Conv2d": f"{_CONV}, dilation=1, groups=1, bias=True",
    "nn.Conv3d": f"{_CONV}, dilation=1, groups=1, bias=True",
    "nn.ConvTranspose1d": f"{_CONV}, groups=1, bias=True, dilation=1",
    "nn.ConvTranspose2d": f"{_CONV}, groups=1, bias=True, dilation=1",
    "nn.ConvTranspose3d": f"{_CONV}, groups=1, bias=True, dilation=1",
    "nn.ChannelShuffle": "groups",
    "nn.Dropout": "p=0.5",
    "nn.Dropout2d": "p=0.5",
    "nn.ELU": "alpha=1.0, inplace=False",
    "nn.GroupNorm": "num_groups, num_channels, eps=1e-5, affine=True",
    "nn.Hardtanh": "min_val=-1.0, max_val=1.0",
    "nn.MaxPool3d": "kernel_size, stride=None, padding=0, ceil_mode=False",
    "nn.Mish": "",
    "nn.PReLU": "num_parameters=1",
    "nn.ReLU6": "inplace=False",
    "nn.SiLU": "",
    "nn.Sigmoid": "",
    "nn.Softplus": "",
    "nn.Tanh": "",
    "nn.ZeroPad2d": "padding",
    "nn.Flatten": "start_dim=1, end_dim=-1",
    "nn.LeakyReLU": "negative_slope=0.01, inplace=False",
    "nn.Linear": "in_features, out_features, bias=True",
    "nn.LocalResponseNorm": "size, alpha=1e-4, beta=0.75, k=1.0",
    "nn.MaxPool2d": "kernel_size, stride=None, padding=0, ceil_mode=False",
    "nn.ReLU": "inplace=False",
    "nn.Softmax": "dim=None",
    "nn.Upsample": "size=None, scale_factor=None, mode='nearest', align_corners=None",
}

# How emitted code gets the names that every file may use.
STANDARD_IMPORTS = {
    "F": "from torch.nn import functional as F",
    "Path": "from pathlib import Path",
    "Tensor": "from torch import Tensor",
    "load_model": "from safetensors.torch import load_model",
    "math": "import math",
    "nn": "from torch import nn",
    "torch": "import torch",
}
_SAME_IMPORTS = {
    "import torch.nn as nn": STANDARD_IMPORTS["nn"],
    "import torch.nn.functional as F": STANDARD_IMPORTS["F"],
}


@dataclass(frozen=True)
class Definition:
    """A class, function or constant of the runtime or a plug-in, with its comments."""

    name: str
    path: Path
    text: str
    tree: Any
    uses: tuple[str, ...]  # the other definitions that it needs
    imports: frozenset[str]
    strays: tuple[str, ...]  # other global names: builtins, or what cannot be copied


@dataclass(frozen=True)
class Library:
    """The stock modules, the runtime's definitions, and those that plug-ins add."""

    plugged: Mapping[str, Definition] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return (
            name in STOCK_SIGNATURES or name in self.plugged or name in files_by_name()
        )

    @property
    def names(self) -> set[str]:
        """The global names that an emitted file may need."""
        return {*STANDARD_IMPORTS, *files_by_name(), *self.plugged, "load"}

    def definition(self, name: str) -> Definition:
        return self.plugged.get(name) or _definitions(files_by_name()[name])[name]

    def definitions(self, names: Iterable[str]) -> list[Definition]:
        """The named definitions and all that they need, each after what it needs."""
        seen: set[str] = set()
        ordered: list[Definition] = []

        def visit(name: str) -> None:
            if name not in seen:
                seen.add(name)
                for used in self.definition(name).uses:
                    visit(used)
                ordered.append(self.definition(name))

        for name in names:
            visit(name)
        return ordered

    def signature(self, name: str) -> dict[str, Any]:
        """A module's constructor arguments, each with its default or REQUIRED."""
        if name not in self:
            raise TypeError(f"{name!r} is no module of a plug-in or of caffe2torch")
        tree = _stock(name) if name in STOCK_SIGNATURES else self.definition(name).tree
        if (own := _signature(tree)) is not None:
            return own
        base = ast.unparse(tree.bases[0]).removeprefix("torch.")
        return {} if base in ("nn.Module", "Module") else self.signature(base)


BUILT_IN = Library()


@cache
def _stock(name: str) -> Any:
    return ast.parse(f"def __init__(self, {STOCK_SIGNATURES[name]}): ...")


@lru_cache(512)
def _signature(tree: Any) -> dict[str, Any] | None:
    for function in tree.body:
        if isinstance(function, ast.FunctionDef) and function.name == "__init__":
            names = [argument.arg for argument in function.args.args[1:]]
            try:
                defaults = [ast.literal_eval(value) for value in function.args.defaults]
            except ValueError:
                raise TypeError(
                    f"the defaults of {tree.name} must be literals"
                ) from None
            required = [REQUIRED] * (len(names) - len(defaults))
            return dict(zip(names, required + defaults, strict=True))
    return None


@cache
def _definitions(path: Path) -> dict[str, Definition]:
    return read_definitions(path.read_text("utf-8"), path)


def read_definitions(source: str, path: Path) -> dict[str, Definition]:
    """The top-level classes, functions and constants of a file."""
    lines, body = source.split("\n"), ast.parse(source).body
    trees = {name: tree for tree in body if (name := _defined_name(tree))}
    known, imports, futures = set(trees), {}, set()
    for origin, alias in _imports(body):
        bound = alias.asname or alias.name.partition(".")[0]
        statement = f"from {origin} " * bool(origin) + f"import {ast.unparse(alias)}"
        if origin == "__future__":
            futures.add(statement)
        elif origin.startswith("caffe2torch.runtime") and not alias.asname:
            known.add(bound)
        elif (origin or alias.name).partition(".")[0] != "caffe2torch":
            imports[bound] = _SAME_IMPORTS.get(statement, statement)
    found = {}
    for name, tree in trees.items():
        start = min(n.lineno for n in (tree, *getattr(tree, "decorator_list", ()))) - 1
        while start and lines[start - 1].startswith(("#", "@")):
            start -= 1
        text = "\n".join(lines[start : tree.end_lineno])
        outer = set(_global_names(symtable.symtable(text, str(path), "exec")))
        names = dict.fromkeys(n.id for n in ast.walk(tree) if type(n) is ast.Name)
        used = [other for other in names if other in outer]
        found[name] = Definition(
            name,
            path,
            text,
            tree,
            tuple(other for other in used if other in known),
            frozenset(futures | {imports[o] for o in used if o in imports}),
            tuple(o for o in used if o not in known and o not in imports),
        )
    return found


def _imports(body: list[ast.stmt]) -> Iterator[tuple[str, ast.alias]]:
    for tree in body:
        if isinstance(tree, ast.Import | ast.ImportFrom):
            origin = getattr(tree, "module", None) or ""
            yield from ((origin, alias) for alias in tree.names)


def _global_names(scope: symtable.SymbolTable) -> Iterator[str]:
    for symbol in scope.get_symbols():
        if symbol.is_global() and symbol.is_referenced():
            yield symbol.get_name()
    for inner in scope.get_children():
        yield from _global_names(inner)


def _defined_name(tree: ast.stmt) -> str | None:
    match tree:
        case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return name
    return None

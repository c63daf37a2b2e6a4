"""The modules that emitted code can use, known without importing torch.

Stock modules are listed here by signature. The runtime's, and those of plug-ins, are
read from their source.
"""

import ast
import re
import symtable
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Any

RUNTIME = Path(__file__).with_name("runtime")
REQUIRED = ...

_CONV = "in_channels, out_channels, kernel_size, stride=1, padding=0"
_NORM = "num_features, eps=1e-5, momentum=0.1, affine=True"
# The arguments that layers use, in torch's order. A test holds them to torch's own.
STOCK_SIGNATURES = {
    "nn.AdaptiveAvgPool2d": "output_size",
    "nn.AdaptiveMaxPool2d": "output_size",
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
    tree: ast.stmt
    uses: tuple[str, ...]  # the other definitions that it needs
    imports: frozenset[str]
    strays: tuple[str, ...]  # other global names: builtins, or what cannot be copied


# What plug-ins add. Each conversion sets this as it starts, so nothing carries over.
PLUGGED: ContextVar[Mapping[str, Definition]] = ContextVar(
    "plugged", default=MappingProxyType({})
)


@cache
def built_in_files() -> dict[str, Path]:
    """The file of each top-level name. Only the files in use are ever parsed."""
    pattern = re.compile(r"^(?:(?:class|def) (\w+)|(\w+)(?:: .+)? = )", re.MULTILINE)
    return {
        match[1] or match[2]: path
        for path in sorted(RUNTIME.glob("*.py"))
        for match in pattern.finditer(path.read_text("utf-8"))
    }


def runtime_files() -> Mapping[str, Path]:
    """The same, with the names that this conversion's plug-ins add."""
    plugged = {name: found.path for name, found in PLUGGED.get().items()}
    return ChainMap(plugged, built_in_files())


def definition(name: str) -> Definition:
    return PLUGGED.get().get(name) or _definitions(built_in_files()[name])[name]


def definitions(names: Iterable[str]) -> list[Definition]:
    """The named definitions and all that they need, each after what it needs."""
    seen: set[str] = set()
    ordered: list[Definition] = []

    def visit(name: str) -> None:
        if name not in seen:
            seen.add(name)
            for used in definition(name).uses:
                visit(used)
            ordered.append(definition(name))

    for name in names:
        visit(name)
    return ordered


def signature(name: str) -> dict[str, Any]:
    """A module's constructor arguments, each with its default or REQUIRED."""
    if name in STOCK_SIGNATURES:
        return _stock_signature(name)
    if name not in runtime_files():
        raise TypeError(f"{name!r} is no module of a plug-in or of caffe2torch")
    return _signature(definition(name).tree)


@cache
def _stock_signature(name: str) -> dict[str, Any]:
    return _signature(ast.parse(f"def __init__(self, {STOCK_SIGNATURES[name]}): ..."))


def _signature(tree: Any) -> dict[str, Any]:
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
    base = ast.unparse(tree.bases[0]).removeprefix("torch.")
    return {} if base in ("nn.Module", "Module") else signature(base)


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
        elif origin.startswith("caffe2torch.runtime.") and not alias.asname:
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

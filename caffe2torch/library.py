"""The modules that emitted code can use, known without importing torch.

Stock modules are listed here by signature. The runtime's are read from its source.
"""

import ast
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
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


@dataclass(frozen=True)
class Definition:
    """A class, function or constant of the runtime, with its comments."""

    name: str
    text: str
    tree: ast.stmt
    uses: tuple[str, ...]  # the other definitions that it needs
    imports: frozenset[str]


@cache
def runtime_files() -> dict[str, Path]:
    """The file of each top-level name. Only the files in use are ever parsed."""
    pattern = re.compile(r"^(?:(?:class|def) (\w+)|(\w+)(?:: .+)? = )", re.MULTILINE)
    return {
        match[1] or match[2]: path
        for path in sorted(RUNTIME.glob("*.py"))
        for match in pattern.finditer(path.read_text("utf-8"))
    }


def definition(name: str) -> Definition:
    return _definitions(runtime_files()[name])[name]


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


@cache
def signature(name: str) -> dict[str, Any]:
    """A module's constructor arguments, each with its default or REQUIRED."""
    if name in STOCK_SIGNATURES:
        tree: Any = ast.parse(f"def __init__(self, {STOCK_SIGNATURES[name]}): ...")
    else:
        tree = definition(name).tree
    for function in tree.body:
        if isinstance(function, ast.FunctionDef) and function.name == "__init__":
            names = [argument.arg for argument in function.args.args[1:]]
            defaults = [ast.literal_eval(value) for value in function.args.defaults]
            required = [REQUIRED] * (len(names) - len(defaults))
            return dict(zip(names, required + defaults, strict=True))
    base = ast.unparse(tree.bases[0])
    return {} if base == "nn.Module" else signature(base)


@cache
def _definitions(path: Path) -> dict[str, Definition]:
    source = path.read_text("utf-8")
    lines = source.splitlines()
    imports: dict[str, str] = {}
    found: dict[str, Definition] = {}
    for tree in ast.parse(source).body:
        if isinstance(tree, ast.Import | ast.ImportFrom):
            origin = f"from {tree.module} " if isinstance(tree, ast.ImportFrom) else ""
            if not origin.startswith("from caffe2torch"):
                for alias in tree.names:
                    bound = alias.asname or alias.name.partition(".")[0]
                    imports[bound] = f"{origin}import {ast.unparse(alias)}"
        elif name := _defined_name(tree):
            start = tree.lineno - 1
            while start and lines[start - 1].startswith(("#", "@")):
                start -= 1
            used = dict.fromkeys(n.id for n in ast.walk(tree) if type(n) is ast.Name)
            found[name] = Definition(
                name,
                "\n".join(lines[start : tree.end_lineno]),
                tree,
                tuple(other for other in used if other in runtime_files()),
                frozenset(imports[other] for other in used if other in imports),
            )
    return found


def _defined_name(tree: ast.stmt) -> str | None:
    match tree:
        case ast.ClassDef(name=name) | ast.FunctionDef(name=name):
            return name
        case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            return name
    return None

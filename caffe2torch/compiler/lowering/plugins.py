"""Runs the user's plug-in files, and adds their types to a registry."""

import ast
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import wraps
from importlib.util import decode_source
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from typing import Any

from caffe2torch.compiler.ir.graph import Node, Value
from caffe2torch.compiler.ir.library import (
    STANDARD_IMPORTS,
    Definition,
    Library,
    read_definitions,
)
from caffe2torch.compiler.lowering.context import LayerContext
from caffe2torch.compiler.lowering.registry import (
    Converter,
    LayerType,
    Registry,
    built_in,
)
from caffe2torch.dialects.topics import STOCK
from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.formats.files import AnyPath, open_file
from caffe2torch.net.declarations import declared_in
from caffe2torch.net.traits import TraitsRule
from caffe2torch.reference.context import Context, Formula, LayerFormula


def registry_with(paths: Sequence[AnyPath]) -> Registry:
    """The built-in registry, with these files' types in place of any namesakes."""
    plugins, base = _Plugins(), built_in()
    for path in dict.fromkeys(map(Path, paths)):
        plugins.add(path)
    plugged = base.topics.keys() & plugins.traits.keys()
    return Registry(
        {**base.traits, **plugins.traits},
        {**base.converters, **plugins.converters},
        base.refusals,
        {**base.topics, **{k: replace(base.topics[k], plugged=True) for k in plugged}},
        base.fillers,
        Library(plugins.definitions),
        plugins.formulas,
    )


@dataclass
class _Plugins:
    traits: dict[str, TraitsRule | None] = field(default_factory=dict)
    converters: dict[str, dict[str, Converter]] = field(default_factory=dict)
    formulas: dict[str, dict[str, Formula]] = field(default_factory=dict)
    definitions: dict[str, Definition] = field(default_factory=dict)
    classes: dict[str, Any] = field(default_factory=dict)

    def add(self, path: Path) -> None:
        content = bytes(open_file(path).data)
        with _blaming(path, lambda fault: ConversionError(f"Cannot load {fault}")):
            source = decode_source(content)
            names = _execute(source, path)
        types = [one for one in declared_in(names) if isinstance(one, LayerType)]
        if not types:
            raise ConversionError(
                f"The plug-in {path} adds no layer type. Mark a function with "
                '@converts("Type").'
            )
        self._add_definitions(read_definitions(source, path), names)
        for kind, traits, function, *_ in types:
            if kind in self.traits:
                raise ConversionError(
                    f"The plug-in {path} defines {kind!r} a second time. Keep one."
                )
            self.traits[kind], self.formulas[kind] = traits, {}
            if function:
                self.converters[kind] = {STOCK: self._converter(function, path)}
        for one in declared_in(names):
            if isinstance(one, LayerFormula) and one.kind in self.formulas:
                self.formulas[one.kind] = {STOCK: _formula(one.function, path)}

    def _add_definitions(
        self, found: dict[str, Definition], names: dict[str, Any]
    ) -> None:
        """Take the file's classes and all that they use, which may all be copied."""
        wanted = [n for n, made in found.items() if type(made.tree) is ast.ClassDef]
        taken = Library(self.definitions).names
        for name in wanted:
            made = found[name]
            place = f"In the plug-in {made.path}, line {made.tree.lineno}: {name!r}"
            foreign = sorted(made.imports.difference(STANDARD_IMPORTS.values()))
            for bound in (name, *(statement.split()[-1] for statement in foreign)):
                if bound in taken:
                    raise ConversionError(
                        f"{place} needs the name {bound!r}, which is in use. Rename it."
                    )
            for stray in filter(names.__contains__, made.strays):
                raise ConversionError(
                    f"{place} uses {stray!r}, which cannot be copied into the model. "
                    "Use only imports from outside caffe2torch, and classes, functions "
                    "and constants that the file's top level defines one at a time."
                )
            self.definitions[name], self.classes[name] = made, names[name]
            wanted += (used for used in made.uses if used in found.keys() - wanted)

    def _converter(self, function: Converter, path: Path) -> Converter:
        @wraps(function)
        def guarded(layer: LayerContext, *bottoms: Value) -> Sequence[Value]:
            with _blaming(path, lambda fault: layer.error(f"fails in {fault}")):
                result: Any = function(layer, *bottoms)
                tops = result if isinstance(result, list | tuple) else [result]
                if not all(isinstance(top, Value) for top in tops):
                    raise TypeError(
                        f"{function.__name__} must return what layer.module or "
                        "layer.expression gives"
                    )
                for node in layer.nodes:
                    self._check(node)
            return tops

        return guarded

    def _check(self, node: Node) -> None:
        """Build a plug-in's module now, rather than write one that cannot load."""
        if not node.module or node.module.name not in self.classes:
            return
        name = node.module.name
        if not all(map(_is_literal, node.arguments.values())):
            raise TypeError(f"{name} may get only numbers, strings, None and tuples")
        state = self.classes[name](**node.arguments).state_dict()
        held = _state_text((key, value.shape) for key, value in state.items())
        given = _state_text((key, w.array.shape) for key, w in node.weights.items())
        if held != given:
            raise TypeError(f"the state dict of {name} has {held}, but it gets {given}")


def _execute(source: str, path: Path) -> dict[str, Any]:
    module = ModuleType("caffe2torch_plugin")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module  # dataclasses look for it there
    try:
        exec(compile(source, path, "exec"), vars(module))  # noqa: S102
    finally:
        sys.modules.pop(module.__name__, None)
    return vars(module)


def _formula(function: Formula, path: Path) -> Formula:
    def guarded(layer: Context, *bottoms: Any) -> Any:
        with _blaming(path, lambda fault: layer.source.error(f"fails in {fault}")):
            return function(layer, *bottoms)

    return guarded


@contextmanager
def _blaming(path: Path, refusal: Callable[[str], ConversionError]) -> Iterator[None]:
    """Turn an exception into a refusal that names the plug-in's line."""
    try:
        yield
    except ConversionError:
        raise
    except (Exception, SystemExit) as error:
        place = ""
        for frame, line in walk_tb(error.__traceback__):
            if frame.f_code.co_filename == str(path):
                place = f", line {line}"
        cause = f"{type(error).__name__}: {error}"
        raise refusal(f"the plug-in {path}{place}: {cause}") from error


def _is_literal(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_literal, value))
    return value is None or type(value) in (bool, int, float, str)


def _state_text(shapes: Iterable[tuple[str, Sequence[int]]]) -> str:
    entries = sorted(f"{key} ({dimensions(shape)})" for key, shape in shapes)
    return ", ".join(entries) or "nothing"

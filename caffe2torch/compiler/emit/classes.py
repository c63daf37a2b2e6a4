"""The classes of `model.py`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from caffe2torch.compiler.emit import printer
from caffe2torch.compiler.emit.forward import forward_method
from caffe2torch.compiler.emit.freezing import freezing_calls
from caffe2torch.compiler.emit.sharing import sharing_calls
from caffe2torch.compiler.ir.expressions import Call, Expr, Name, Repeat, call
from caffe2torch.compiler.ir.graph import Module
from caffe2torch.compiler.ir.library import REQUIRED
from caffe2torch.compiler.structure.blueprints import (
    Blueprint,
    Blueprints,
    Parameter,
    is_width,
)
from caffe2torch.compiler.structure.groups import Group, Item, is_module, nodes_in
from caffe2torch.compiler.structure.tree import Tree
from caffe2torch.net.layer import Layer


def block_class(blueprint: Blueprint, blueprints: Blueprints) -> list[str]:
    example = blueprint.example
    base = "nn.Sequential" if example.is_chain else "nn.Module"
    text = [f"class {blueprint.name}({base}):"]
    if blueprint.description:
        text += [*printer.docstring([blueprint.description], 1), ""]
    text += _init_head(map(_declaration, blueprint.parameters))
    attributes = dict(zip(example.items, blueprint.attributes, strict=True))
    if example.kind == "tower":
        text += _members(attributes, blueprints)
    for attribute, child in blueprint.children.items():
        text += printer.lines(construction(child), 2, f"self.{attribute} = ")
    if not example.is_chain:
        text += ["", *forward_method(example, attributes, {"": example.outputs[0]})]
    return text


def model_class(
    tree: Tree,
    description: Iterable[str],
    head: Layer | None = None,
    base: str = "nn.Module",
) -> list[str]:
    """`head` is the first layer of a last part that runs only under `train()`."""
    root, graph = tree.root, tree.graph
    if graph.inference_only:
        base = "InferenceModel"
    elif any(tree.weights[first].is_buffer for first in tree.shared.values()):
        base = "SharedStatisticsModel"
    text = [f"class {root.name}({base}):", *printer.docstring(description, 1), ""]
    text += printer.lines(tuple(v.name for v in root.inputs), 1, "input_names = ")
    text += printer.lines(tuple(graph.outputs), 1, "output_names = ")
    text += ["", *_init_head([])]
    top = {item: tree.paths[item] for item in filter(is_module, root.items)}
    text += _members(top, tree.blueprints)
    for tie in (*sharing_calls(tree), *freezing_calls(tree)):
        text += printer.lines(tie, 2)
    if graph.inference_only:
        text.append("        self.requires_grad_(False).eval()")
    first = next((x for x in root.items if head in nodes_in(x)[0].layers), None)
    return [*text, "", *forward_method(root, tree.paths, graph.outputs, first)]


def _members(attributes: Mapping[Item, str], blueprints: Blueprints) -> list[str]:
    text = []
    for item, attribute in attributes.items():
        target = f"self.{attribute} = "
        if isinstance(item, Group) and item.kind == "stage":
            calls = [blueprints.constructor(block) for block in item.items]
            steps = tuple(_runs(calls))
            stage = Call(Name("nn.Sequential"), steps, {})
            text += printer.lines(stage, 2, target, explode=len(steps) > 1)
        else:
            text += printer.lines(construction(blueprints.constructor(item)), 2, target)
    return text


def construction(module: Module) -> Call:
    """Widths and lone arguments by position, others by name, none at its default."""
    given = {
        name: value
        for name, value in module.arguments.items()
        if repr(value) != repr(module.defaults[name])
        and not (type(value) is float and value == module.defaults[name])
    }
    args = []
    for name, default in module.defaults.items():
        lone = len(module.defaults) == 1 and default is REQUIRED
        if name not in given or not (is_width(name) or lone):
            break
        args.append(given.pop(name))
    return Call(Name(module.name), tuple(args), given)


def _runs(calls: Sequence[Module]) -> Iterator[Expr]:
    """A stage's blocks, as loops where they are equal or only grow by a fixed step."""
    for _, alike in groupby(calls, lambda module: module.name):
        run = list(alike)
        if len(run) > 3 and (loop := _growing(run)):
            yield loop
            continue
        for module, equal in groupby(run):
            count = len(list(equal))
            once = construction(module)
            yield Repeat(once, Name("_"), call("range", count)) if count > 1 else once


def _growing(run: list[Module]) -> Repeat | None:
    columns = {name: [m.arguments[name] for m in run] for name in run[0].arguments}
    varying = [name for name, values in columns.items() if len(set(values)) > 1]
    if len(varying) != 1 or not is_width(varying[0]):
        return None
    values = columns[varying[0]]
    step = values[1] - values[0]
    bounds = (values[0], values[-1] + step, step)
    if not step or values != list(range(*bounds)):
        return None
    element = construction(run[0].given(**{varying[0]: Name("channels")}))
    return Repeat(element, Name("channels"), call("range", *bounds))


def _init_head(parameters: Iterable[str]) -> list[str]:
    head = printer.definition("__init__", ["self", *parameters], "None", 1)
    return [*head, "        super().__init__()"]


def _declaration(parameter: Parameter) -> str:
    types = {_annotation(value) for value in parameter.values}
    if "float" in types:
        types.discard("int")
    text = (
        f"{parameter.name}: {' | '.join(sorted(types, key=lambda t: (t == 'None', t)))}"
    )
    if parameter.default is REQUIRED:
        return text
    return f"{text} = {printer.inline(parameter.default)}"


def _annotation(value: Any) -> str:
    if not isinstance(value, tuple):
        return "None" if value is None else type(value).__name__
    parts = list(map(_annotation, value))
    if len(parts) > 3 and len(set(parts)) == 1:
        parts = [parts[0], "..."]
    return f"tuple[{', '.join(parts) or '()'}]"

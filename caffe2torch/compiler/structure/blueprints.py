"""One class for groups that are alike. What differs becomes its arguments."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from caffe2torch.compiler.ir.expressions import Name
from caffe2torch.compiler.ir.graph import Module, Node, Value
from caffe2torch.compiler.ir.library import REQUIRED
from caffe2torch.compiler.structure import titles
from caffe2torch.compiler.structure.groups import Group, Item, is_module, walk
from caffe2torch.compiler.structure.names import Namespace, local_names


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Any
    values: tuple[Any, ...]  # one for each instance


@dataclass(frozen=True)
class Blueprint:
    name: str
    description: str
    parameters: tuple[Parameter, ...]
    example: Group
    attributes: tuple[str, ...]  # one for each of the example's items
    children: dict[str, Module]  # by attribute; arguments may name parameters


class _Use(NamedTuple):
    """One argument of one child."""

    attribute: str
    argument: str
    default: Any
    values: tuple[Any, ...]


def is_width(argument: str) -> bool:
    return argument.endswith(("channels", "features", "num_parameters"))


class Blueprints:
    """The classes of a model, and the call that builds each of its modules."""

    def __init__(self, items: Sequence[Item], names: Namespace) -> None:
        self.by_signature: dict[str, Blueprint] = {}
        self._calls: dict[Group, Module] = {}
        alike: defaultdict[str, list[Group]] = defaultdict(list)
        for item in walk(items):  # so a class comes after those that it uses
            if isinstance(item, Group) and item.kind != "stage":
                alike[item.signature].append(item)
        named = titles.distinct_titles(list(alike.values()))
        for (signature, instances), title in zip(alike.items(), named, strict=True):
            self.by_signature[signature] = self._draw(
                instances, names.claim(title, "Block")
            )

    def constructor(self, item: Item) -> Module:
        if isinstance(item, Node):
            assert item.module
            return item.module
        return self._calls[item]

    def _draw(self, instances: list[Group], name: str) -> Blueprint:
        example = instances[0]
        attributes = titles.attributes(instances)
        children: dict[str, Module] = {}
        columns: defaultdict[str, list[_Use]] = defaultdict(list)
        for at, attribute in enumerate(attributes):
            if is_module(example.items[at]) and example.kind != "tower":
                calls = [self.constructor(group.items[at]) for group in instances]
                children[attribute] = calls[0]
                for argument, default in calls[0].defaults.items():
                    values = tuple(call.arguments[argument] for call in calls)
                    use = _Use(attribute, argument, default, values)
                    columns[f"{is_width(argument)}{values}"].append(use)

        parameters = []
        for parameter, uses in _parameters(list(columns.values()), instances):
            parameters.append(parameter)
            for use in uses:
                given = {use.argument: Name(parameter.name)}
                children[use.attribute] = children[use.attribute].given(**given)
        parameters.sort(key=lambda p: (p.default is not REQUIRED, not is_width(p.name)))

        description = titles.title(example)[1]
        defaults = {p.name: p.default for p in parameters}
        for at, group in enumerate(instances):
            arguments = {p.name: p.values[at] for p in parameters}
            self._calls[group] = Module(name, arguments, defaults)
        return Blueprint(
            name, description, tuple(parameters), example, tuple(attributes), children
        )


def _parameters(
    columns: list[list[_Use]], instances: list[Group]
) -> list[tuple[Parameter, list[_Use]]]:
    """A parameter for each set of equal arguments that varies or is a main width."""
    entering = tuple(_width(group.inputs[0]) for group in instances)
    leaving = tuple(_width(group.outputs[0]) for group in instances)
    outer = (entering, leaving)
    inner_widths = sum(
        is_width(u.argument) and u.values not in outer for u, *_ in columns
    )
    chosen: list[tuple[str, _Use, list[_Use]]] = []
    for uses in columns:
        # A padding that equals the dilation follows it, as a kernel follows a size.
        main = min(uses, key=lambda use: use.argument in ("padding", "kernel_size"))
        name, varies = main.argument, len(set(map(repr, main.values))) > 1
        if is_width(name) and main.values in outer:
            side = "in_" if main.values == entering else "out_"
            name = "channels" if entering == leaving else f"{side}channels"
        elif is_width(name) and (varies or inner_widths == 1):
            name = "mid_channels"
        elif not varies:
            continue
        chosen.append((name, main, uses))
    chosen.sort(key=lambda choice: choice[0] == "out_channels")

    counts, names = Counter(name for name, _, _ in chosen), local_names()
    found = []
    for name, main, uses in chosen:
        if counts[name] > 1:
            name = f"{main.attribute}_{name.removeprefix('mid_').removesuffix('_size')}"
        usual = repr(main.default) in map(repr, main.values) and not is_width(name)
        default = main.default if usual else REQUIRED
        found.append(
            (Parameter(names.claim(name, "value"), default, main.values), uses)
        )
    return found


def _width(value: Value) -> int | None:
    return value.shape[1] if len(value.shape) > 1 else None

"""What a group's class and its attributes are called, judged by what it computes."""

from collections import Counter
from collections.abc import Sequence

from caffe2torch.compiler.ir.expressions import Attribute, Call
from caffe2torch.compiler.ir.graph import Node
from caffe2torch.compiler.structure.groups import (
    Group,
    Item,
    is_group,
    is_module,
    nodes_in,
)
from caffe2torch.compiler.structure.names import (
    attribute_names,
    identifier,
    model_name,
    split_common,
    tokens,
    without_mark,
)

_ADJECTIVES = {"stride": "Strided", "dilation": "Dilated", "groups": "Grouped"}
_PLAIN_ROLES = ("conv", "linear", "norm", "scale", "pool", "resize", "check")


def noun(item: Item) -> str:
    """One lower-case word for what an item is."""
    first = nodes_in(item)[0] if is_group(item, "unit") else item
    if isinstance(first, Node) and first.module:
        return _word(first).lower().removeprefix("leaky")
    if (
        isinstance(item, Group)
        and item.kind == "block"
        and title(item)[0] == "PyramidPooling"
    ):
        return "pyramid"
    return item.role


def title(group: Group) -> tuple[str, str]:
    """A class name and a one-line description."""
    nodes = nodes_in(group)
    roles = [node.role for node in nodes]
    # A last step that only looks at another map's size does not make a real join.
    plain = group.kind == "path" or (group.kind == "block" and roles[-1] == "reshape")
    if group.kind == "unit" or (plain and len(nodes) < 4):
        return "".join(map(_word, nodes)), ""
    if group.kind == "tower":
        return "Tower", "One of the model's parallel backbones."
    if group.kind == "head":
        if "resize" in roles or "Deconv" in map(_word, nodes):
            return "RefinementHead", "Enlarges one map, and refines it with another."
        return "FusionHead", "Joins two maps."
    if group.kind == "path":
        return "Head" if roles[-1] in ("conv", "linear") else "Chain", ""
    if (roles[0], roles[-1]) == ("pool", "resize"):
        return "PyramidLevel", "Pools into bins, transforms them, and resizes back."
    if roles[0] == "pool" and group.kind == "branch":
        return "PyramidLevel", "Pools into bins and transforms them."
    if group.kind == "branch":
        return "Branch", "One of a block's parallel paths."
    if (
        nodes[-1].is_module("Maximum")
        and roles.count("conv") + roles.count("linear") < 2
    ):
        return "MaxFeatureMap", "Keeps the larger of each pair of channels."
    join = [item for item in group.items if len(item.inputs) > 1][-1]
    skips = group.inputs[0] in join.inputs
    inner = [item for item in group.items if isinstance(item, Group)]
    if any(title(item)[0] == "PyramidLevel" for item in inner):
        return "PyramidPooling", "Joins a map with its context at several scales."
    if join.role == "concat":
        if len(join.inputs) > 2:
            return "Inception", "Parallel paths, concatenated."
        if skips:
            return "DenseLayer", "Appends new channels to its input."
        if roles.count("conv") == 3 and "pool" not in roles:
            return "Fire", "Squeezes the channels, then expands them along two paths."
    if join.role == "add" and len(join.inputs) == 2 and "conv" in roles:
        return _residual_title(group, join, skips)
    if skips and roles[0] == "pool" and "probability" in roles:
        return "SqueezeExcite", "Weighs each channel by a summary of the whole map."
    if join.role == "add" and sum(is_group(i, "branch") for i in group.items) > 2:
        return "BranchSum", "Parallel paths, summed."
    return "Block", "Paths that part at the input and join again."


def distinct_titles(classes: Sequence[Sequence[Group]]) -> list[str]:
    """Of classes with one title the plainest keeps it. The rest say how they differ."""
    titles = [title(instances[0])[0] for instances in classes]
    features, taken = list(map(_features, classes)), set(titles)
    order = sorted(
        range(len(classes)), key=lambda at: (len(features[at]), -len(classes[at]))
    )
    plain = {titles[at]: at for at in reversed(order)}
    for at in (at for at in order if plain[titles[at]] != at):
        name, usual = titles[at], features[plain[titles[at]]]
        wishes = [f"{x}{name}" for x in features[at] if x not in usual]
        own = model_name(classes[at][0].name)  # else only its place sets it apart
        wishes.append(own if name in own else own + name)
        titles[at] = next((x for x in wishes if x not in taken), name)
        taken.add(titles[at])
    return titles


def _features(instances: Sequence[Group]) -> list[str]:
    """Words that hold for every instance of a class, the most telling first."""
    if instances[0].kind == "tower":  # those are known by their layers' names
        return []
    each = [nodes_in(instance) for instance in instances]
    adjectives = (
        word
        for argument, word in _ADJECTIVES.items()
        if all(any(x.arguments.get(argument) not in (None, 1) for x in y) for y in each)
    )
    words = (_word(node) for node in each[0] if node.module and node.role != "conv")
    return list(dict.fromkeys([*adjectives, *words]))


def _word(node: Node) -> str:
    name = node.module.name.removeprefix("nn.") if node.module else ""
    if isinstance(node.expression, Call) and isinstance(
        node.expression.function, Attribute
    ):
        name = node.expression.function.name.title()
    if name.startswith("ConvTranspose"):
        return "Deconv"
    return node.role.title() if node.role in _PLAIN_ROLES else name


def _residual_title(group: Group, join: Item, skips: bool) -> tuple[str, str]:
    makers = {value: item for item in group.items for value in item.outputs}

    def convolutions(item: Item | None) -> list[Node]:
        found: list[Node] = []
        while item:
            if item.role == "conv":
                found.append(nodes_in(item)[0])
            item = makers.get(item.inputs[0])
        return found

    path = max((convolutions(makers.get(value)) for value in join.inputs), key=len)
    widths = [conv.outputs[0].shape[1] for conv in path]
    name = "BasicBlock" if len(path) == 2 else "ResidualBlock"
    if len(path) == 3:
        name = "Bottleneck" if widths[1] <= widths[0] else "InvertedResidual"
    prefix = "PreAct" if group.items[0].role == "norm" else ""
    if skips:
        return prefix + name, "A residual block with an identity shortcut."
    return f"{prefix}Projection{name}", "A residual block that transforms its shortcut."


def apart_from_stages(items: Sequence[Item], wishes: Sequence[str]) -> list[str]:
    """`a_1_bn` before a stage `a` becomes `a_1_bn_pre`, unlike the stage's `a.1.bn`.

    torchvision's feature extractor takes the two for one name, and fails.
    """
    places: list[str] = []
    found = []
    for item, wish in reversed(list(zip(items, wishes, strict=True))):
        plain = identifier(wish, "")
        found.append(wish + "_pre" * f"{plain}_".startswith(tuple(places)))
        if isinstance(item, Group) and item.kind == "stage":
            places += (f"{plain}_{at}_" for at in range(len(item.items)))
    return found[::-1]


def attributes(instances: Sequence[Group]) -> list[str]:
    """A name for each item: what most instances' Caffe names leave, or its noun."""
    items = instances[0].items
    wanted = [""] * len(items)
    if instances[0].kind == "block":
        leftovers = Counter(map(_leftovers, instances))
        commonest, count = leftovers.most_common(1)[0]
        if 2 * count > len(instances):
            wanted = list(commonest)
    elif instances[0].kind == "tower":
        wanted = apart_from_stages(
            items, without_mark([item.name for item in items])[1]
        )
    unnamed = [noun(i) for i, name in zip(items, wanted, strict=True) if not name]
    totals, seen = Counter(unnamed), Counter[str]()
    names, found = attribute_names(), []
    for item, name in zip(items, wanted, strict=True):
        if not name:
            name = noun(item)
            seen[name] += 1
            name += str(seen[name]) if totals[name] > 1 else ""
        found.append(names.claim(name, noun(item)) if is_module(item) else name)
    return found


def _leftovers(block: Group) -> tuple[str, ...]:
    """Each item's name without the block's own; nothing where it has no such part."""
    found = []
    for item in block.items:
        own, rest = split_common([block.name, item.name])[1]
        whole = tokens(block.name)[:1] == tokens(item.name)[:1] and (
            not own or not own[-1].isdigit()
        )
        found.append(rest if whole and rest else "")
    return tuple(found)

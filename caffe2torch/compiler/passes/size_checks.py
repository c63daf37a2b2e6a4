"""Clear errors where a net fixes the size of its input."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

from caffe2torch.compiler.ir.graph import Graph, Module, Node, Value, module
from caffe2torch.formats.arrays import Shape

SizeRule = Callable[[Shape], Shape]


def check_fixed_sizes(graph: Graph) -> Graph:
    """For join(x, fixed), the input that x follows is checked; for a linear layer, x.

    No size is refused that Caffe takes. Where the sizes that give x's are not known,
    x itself is checked.
    """
    images = [value for value in graph.inputs if len(value.shape) > 2]
    if not images:
        return graph
    input_size = images[0].shape[2:]
    free = set(graph.inputs)  # the values whose size follows the input's
    to_check: dict[Value, None] = {}
    changes: dict[Node, list[Node]] = {}
    readers, private = graph.flow.readers, graph.private_values()
    for node in graph.nodes:
        loose = [value for value in node.inputs if value in free]
        if loose and len(loose) < len(node.inputs) and joins_maps(node):
            to_check.update(dict.fromkeys(loose))
        elif loose and _flattens_for_linear(node, readers, private):
            flatten = module("FlattenTo", node.outputs[0].shape[1], input_size)
            changes[node] = [replace(node, module=flatten)]
        elif loose and not node.fixes_size:
            free.update(node.outputs)
    checks = _checks(graph, to_check, free, input_size)
    graph = graph.replacing(changes)

    # A check goes before the value's first reader, and all readers take its result.
    checked: dict[Value, Value] = {}
    nodes: list[Node] = []
    for node in graph.nodes:
        for value in node.inputs:
            if value in checks and value not in checked:
                checked[value] = Value(value.name, value.shape)
                check = checks[value]
                name = f"check_{value.name}"
                nodes.append(
                    Node(name, "check", (value,), (checked[value],), (), check)
                )
        nodes.append(
            replace(node, inputs=tuple(checked.get(v, v) for v in node.inputs))
        )
    return replace(graph, nodes=tuple(nodes))


def _checks(
    graph: Graph, values: Iterable[Value], free: set[Value], input_size: Shape
) -> dict[Value, Module]:
    checks, bounds = {}, dict[Value, list[range]]()
    for value in values:
        source, rules = _size_rules(graph, value, free)
        if source not in graph.inputs:
            checks[value] = module("ExpectSize", value.shape[2:], input_size)
            continue
        axes = bounds.setdefault(source, [range(1, 2**31)] * len(source.shape[2:]))
        for axis, sides in enumerate(axes):
            follows, side = partial(_side, rules, source, axis), value.shape[2 + axis]
            first = bisect_left(sides, side, key=follows)
            axes[axis] = sides[first : bisect_right(sides, side, key=follows)]
    for source, axes in bounds.items():
        ends = (tuple(sides[end] for sides in axes) for end in (0, -1))
        checks[source] = module("ExpectInputSize", *ends)
    return checks


def _size_rules(
    graph: Graph, value: Value, free: set[Value]
) -> tuple[Value, list[SizeRule]]:
    """The earliest value from whose size this one's is known, and the steps between."""
    rules: list[SizeRule] = []
    while (node := graph.flow.makers.get(value)) and node.layers:
        size, traits = value.shape[2:], node.layers[0].traits
        alike = [x for x in node.inputs if x in free and x.shape[2:] == size]
        if (
            traits.bottoms.get(1) == "size"
            and node.inputs[1:] == tuple(alike[-1:]) != ()
        ):
            value = alike[-1]
        elif node.resizes:
            value, larger = node.inputs[0], tuple(2 * n + 1 for n in size)
            if not (alike and node.resizes(larger) == larger):  # most keep the size
                rules.append(node.resizes)
        elif alike and all(x.traits.pixels == "aligned" for x in node.layers):
            value = alike[0]
        else:
            break
    return value, rules[::-1]


def _side(rules: Iterable[SizeRule], source: Value, axis: int, side: int) -> int:
    """One side after the rules, if the source had this one."""
    size = source.shape[2:]
    size = (*size[:axis], side, *size[axis + 1 :])
    for rule in rules:
        size = rule(size)
    return size[axis]


def joins_maps(node: Node) -> bool:
    size = node.outputs[0].shape[2:]
    return (
        node.role in ("add", "product", "concat")
        and len(size) > 0
        and all(value.shape[2:] == size for value in node.inputs)
    )


def _flattens_for_linear(
    node: Node, readers: dict[Value, list[Node]], private: set[Value]
) -> bool:
    flat = node.outputs[0]
    return (
        node.is_module("nn.Flatten")
        and node.arguments["start_dim"] == 1
        and len(flat.shape) == 2
        and flat in private
        and readers[flat][0].role == "linear"
    )

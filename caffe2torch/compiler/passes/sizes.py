"""Places where a net fixes the size of its input."""

from dataclasses import replace

from caffe2torch.compiler.ir.graph import Graph, Module, Node, Value, module

_PER_BIN = ("conv", "norm", "scale", "activation", "dropout")


def free_pyramids(graph: Graph) -> Graph:
    """x -> pool -> ... -> resize(x's declared size) now follows x's actual size."""
    makers, private = graph.flow.makers, graph.private_values()
    changes: dict[Node, list[Node]] = {}
    for resize in filter(is_fixed_interp, graph.nodes):
        bins, size = resize.inputs[0], resize.outputs[0].shape[2:]
        pool = makers.get(bins)
        while pool and pool.role in _PER_BIN and len(pool.inputs) == 1:
            pool = makers.get(pool.inputs[0])
        if not pool or pool.role != "pool" or pool.outputs[0] not in private:
            continue
        if pool.inputs[0].shape[2:] != size:
            continue
        if pool.is_module("nn.AvgPool2d") and (scaled := _scaled_pool(pool)):
            changes[pool] = [replace(pool, module=scaled)]
        # Any other pool keeps its windows, and gives more bins on a larger map.
        like = replace(resize, module=module("InterpLike"), fixes_size=False)
        changes[resize] = [replace(like, inputs=(bins, pool.inputs[0]))]
    return graph.replacing(changes)


def is_fixed_interp(node: Node) -> bool:
    aligned = node.is_module("nn.Upsample") and node.arguments["align_corners"]
    return bool(aligned and node.fixes_size)


def _scaled_pool(pool: Node) -> Module | None:
    """The same bins at the declared size, if they tile the map."""
    kernel, size = pool.arguments["kernel_size"], pool.inputs[0].shape[2:]
    kernel = kernel if isinstance(kernel, tuple) else (kernel, kernel)
    tiles = tuple(-(-n // k) for n, k in zip(size, kernel, strict=True))
    abut = pool.arguments["stride"] is None or kernel == size
    if abut and not pool.arguments["padding"] and tiles == pool.outputs[0].shape[2:]:
        return module("ScaledAvgPool", kernel, size)
    return None


def check_fixed_sizes(graph: Graph) -> Graph:
    """join(x, fixed) becomes join(check(x), fixed), and likewise before a linear layer.

    A check stands where Caffe would stop, so it refuses no size that Caffe takes.
    """
    images = [value for value in graph.inputs if len(value.shape) > 2]
    if not images:
        return graph
    input_size = images[0].shape[2:]
    free = set(graph.inputs)  # the values whose size follows the input's
    to_check: set[Value] = set()
    changes: dict[Node, list[Node]] = {}
    readers, private = graph.flow.readers, graph.private_values()
    for node in graph.nodes:
        loose = [value for value in node.inputs if value in free]
        if loose and len(loose) < len(node.inputs) and _joins_maps(node):
            to_check.update(loose)
        elif loose and _flattens_for_linear(node, readers, private):
            flatten = module("FlattenTo", node.outputs[0].shape[1], input_size)
            changes[node] = [replace(node, module=flatten)]
        elif loose and not node.fixes_size:
            free.update(node.outputs)
    graph = graph.replacing(changes)

    # A check goes before the value's first reader, and all readers take its result.
    checked: dict[Value, Value] = {}
    nodes: list[Node] = []
    for node in graph.nodes:
        for value in node.inputs:
            if value in to_check and value not in checked:
                checked[value] = Value(value.name, value.shape)
                check = module("ExpectSize", value.shape[2:], input_size)
                name = f"check_{value.name}"
                nodes.append(
                    Node(name, "check", (value,), (checked[value],), (), check)
                )
        nodes.append(
            replace(node, inputs=tuple(checked.get(v, v) for v in node.inputs))
        )
    return replace(graph, nodes=tuple(nodes))


def _joins_maps(node: Node) -> bool:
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

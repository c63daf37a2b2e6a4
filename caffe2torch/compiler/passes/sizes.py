"""`--any-size`: frees the places where a net fixes the size of its input."""

from dataclasses import replace

from caffe2torch.compiler.ir.graph import Graph, Module, Node, module
from caffe2torch.compiler.passes.size_checks import joins_maps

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
            changes[pool] = [replace(pool, module=scaled, resizes=None)]
        # Any other pool keeps its windows, and gives more bins on a larger map.
        like = replace(
            resize, module=module("InterpLike"), fixes_size=False, resizes=None
        )
        changes[resize] = [replace(like, inputs=(bins, pool.inputs[0]))]
    return graph.replacing(changes)


def resize_to_siblings(graph: Graph) -> Graph:
    """join(zoom(a), b) becomes join(resize(a, like=b), b).

    Wherever the zoom gives b's size, as Caffe needs, nothing changes.
    """
    makers, private = graph.flow.makers, graph.private_values()
    changes: dict[Node, list[Node]] = {}
    for join in filter(joins_maps, graph.nodes):
        zooms = {
            value: makers[value]
            for value in join.inputs
            if value in private
            and value in makers
            and makers[value].is_module("Interp")
        }
        if zooms and (
            sibling := next((x for x in join.inputs if x not in zooms), None)
        ):
            like = module("InterpLike")
            changes.update((zoom, []) for zoom in zooms.values())
            changes[join] = [
                replace(zoom, module=like, inputs=(*zoom.inputs, sibling), resizes=None)
                for zoom in zooms.values()
            ] + [join]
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

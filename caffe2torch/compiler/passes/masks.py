"""The layers whose rounding must not change."""

from caffe2torch.compiler.ir.graph import Graph, Node, Value


def before_masks(graph: Graph) -> set[Node]:
    """At a near tie, other rounding moves a pooling mask's value to another pixel."""
    masks = [
        value
        for layer, values in graph.tops.items()
        for top, value in zip(layer.tops, values, strict=True)
        if layer.holds(top) == "pixels" and graph.flow.readers.get(value)
    ]
    return set(graph.flow.upstream(masks))


def rewritable_values(graph: Graph) -> set[Value]:
    """The private values that no pooling mask depends on."""
    delicate = {value for node in before_masks(graph) for value in node.inputs}
    return graph.private_values() - delicate

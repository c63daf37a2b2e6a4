"""Steps that can overwrite their input."""

from dataclasses import replace

from caffe2torch.compiler.ir.expressions import Input, method, operator
from caffe2torch.compiler.ir.graph import Graph

# These make a new tensor, and do not need it again to compute their gradient.
_DISPOSABLE = ("conv", "linear", "norm", "scale", "add", "concat")


def activate_in_place(graph: Graph) -> Graph:
    """conv -> ReLU() becomes conv -> ReLU(inplace=True), if nothing else reads conv."""
    makers, private = graph.flow.makers, graph.private_values()
    return graph.replacing(
        {
            node: [replace(node, module=node.module.given(inplace=True))]
            for node in graph.nodes
            if node.module
            and node.is_module("nn.ReLU", "nn.LeakyReLU", "nn.ReLU6", "nn.ELU")
            # With a negative slope, the output no longer tells the input's sign.
            and node.arguments.get("negative_slope", 0) >= 0
            and node.inputs[0] in private
            and node.inputs[0] in makers
            and makers[node.inputs[0]].role in _DISPOSABLE
        }
    )


def add_in_place(graph: Graph) -> Graph:
    """conv + x becomes conv.add_(x), if nothing else reads conv."""
    makers, private = graph.flow.makers, graph.private_values()
    changes = {}
    for node in graph.nodes:
        if node.role == "add" and node.expression == operator("+", Input(0), Input(1)):
            for at, value in enumerate(node.inputs):
                if (
                    value in private
                    and value in makers
                    and makers[value].role == "conv"
                ):
                    added = method(Input(at), "add_", Input(1 - at))
                    changes[node] = [replace(node, expression=added)]
    return graph.replacing(changes)

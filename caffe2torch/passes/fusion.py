"""Layers that torch writes as one module."""

from dataclasses import replace

from caffe2torch.graph import Graph, Node, makers_of


def fuse_norm_and_scale(graph: Graph) -> Graph:
    """norm(affine=False) -> Scale(channels) becomes norm(affine=True)."""
    makers, private = makers_of(graph.nodes), graph.private_values()
    changes: dict[Node, list[Node]] = {}
    for scale in graph.nodes:
        if not scale.is_module("Scale") or scale.inputs[0] not in private:
            continue
        norm = makers.get(scale.inputs[0])
        if not (norm and norm.module and norm.arguments.get("affine") is False):
            continue
        channels = norm.outputs[0].shape[1]
        if scale.arguments == {"channels": channels, "axis": 1, "bias": True}:
            fused = replace(
                norm,
                module=norm.module.given(affine=True),
                outputs=scale.outputs,
                layers=norm.layers + scale.layers,
                weights={**scale.weights, **norm.weights},
            )
            changes.update({norm: [fused], scale: []})
    return graph.replacing(changes)

"""Layers that torch writes as one module."""

from dataclasses import replace

from caffe2torch.compiler.ir.graph import Affine, Graph, Node


def fuse_norm_and_scale(graph: Graph) -> Graph:
    """norm(affine=False) -> Scale(channels) becomes norm(affine=True)."""
    makers, private = graph.flow.makers, graph.private_values()
    changes: dict[Node, list[Node]] = {}
    for scale in graph.nodes:
        if not (scale.is_module("Scale") and scale.is_affine and scale.affine):
            continue
        norm = makers.get(scale.inputs[0]) if scale.inputs[0] in private else None
        if not (norm and norm.module and norm.role == "norm" and norm.is_affine):
            continue
        if norm.arguments.get("affine") is False and scale.arguments["bias"]:
            (factor, shift), first = scale.affine, norm.affine
            fused = replace(
                norm,
                module=norm.module.given(affine=True),
                outputs=scale.outputs,
                layers=norm.layers + scale.layers,
                weights={**scale.weights, **norm.weights},
                affine=first
                and Affine(factor * first.factor, factor * first.shift + shift),
            )
            changes.update({norm: [fused], scale: []})
    return graph.replacing(changes)

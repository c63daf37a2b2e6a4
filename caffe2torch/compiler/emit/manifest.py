"""`manifest.json`: where each Caffe layer, and each of its blobs, is in the model."""

from collections import defaultdict
from typing import Any

from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.ir.graph import Node, Value
from caffe2torch.compiler.structure.tree import Tree
from caffe2torch.formats.manifest import FORMAT, Manifest
from caffe2torch.net.layer import Layer


def build_manifest(conversion: Conversion) -> Manifest:
    tree, graph = conversion.tree, conversion.tree.graph
    nodes: defaultdict[Layer, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for layer in node.layers:
            nodes[layer].append(node)
    probes = _probes(tree)
    preprocessing = conversion.preprocessing
    return {
        "format": FORMAT,
        "class": tree.root.name,
        "sources": [
            {"name": f.path.name, "sha256": f.sha256} for f in conversion.files
        ],
        "phase": conversion.options.phase,
        "options": conversion.options.record(),
        "dialect": conversion.dialect.record(),
        **conversion.signature.record(),
        "preprocessing": preprocessing.record() if preprocessing else None,
        **(
            {"criterion": _criterion(scorer)}
            if (scorer := conversion.criterion)
            else {}
        ),
        "initialized": [layer.key for layer in conversion.initialized],
        "layers": {
            layer.key: {
                "type": layer.type,
                **_placement(layer, nodes[layer], tree),
                "blobs": [blob.shape for blob in conversion.supply.of(layer)],
                "tops": [
                    {"blob": blob.name, "probes": probes.get(value, [])}
                    for blob, value in zip(layer.tops, tops, strict=True)
                ],
            }
            for layer, tops in graph.tops.items()
        },
    }


def _criterion(criterion: Tree) -> dict[str, Any]:
    return {
        "inputs": {v.name: {"shape": v.shape} for v in criterion.graph.inputs},
        "terms": list(criterion.graph.outputs),
    }


def _placement(layer: Layer, nodes: list[Node], tree: Tree) -> dict[str, Any]:
    modules = [node for node in nodes if node.module]
    main = max(reversed(modules), key=lambda node: bool(node.weights), default=None)
    fused = (other.key for node in nodes for other in node.layers if other is not layer)
    return {
        "module": tree.paths[main] if main else None,
        "fused_with": list(dict.fromkeys(fused)),
        "weights": [
            {
                "key": f"{tree.paths[node]}.{name}",
                "lr_mult": weight.lr_mult,
                "decay_mult": weight.decay_mult,
            }
            for node in modules
            for name, weight in node.weights.items()
            if weight.layer is layer
        ],
    }


def _probes(tree: Tree) -> dict[Value, list[list[str | int]]]:
    """Where hooks can see each value, as [module path, "output" or "input", position].

    A module's result is seen at that module. The result of an expression is seen where
    it leaves a block or enters a module. The path "" is the model itself.
    """
    probes: defaultdict[Value, list[list[str | int]]] = defaultdict(list)
    own: dict[Value, list[list[str | int]]] = {}
    for item, path in [*tree.paths.items(), (tree.root, "")]:
        for at, value in enumerate(item.outputs):
            probes[value].append([path, "output", at])
            if isinstance(item, Node):
                own[value] = [[path, "output", at]]
        for at, value in enumerate(item.inputs):
            probes[value].append([path, "input", at])
    return {**probes, **own}

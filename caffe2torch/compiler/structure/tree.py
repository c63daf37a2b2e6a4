"""The whole model as a tree of named modules."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from caffe2torch.compiler.ir.graph import Graph, Node, Weight
from caffe2torch.compiler.ir.library import Library
from caffe2torch.compiler.structure.blueprints import Blueprints
from caffe2torch.compiler.structure.grouping import find_structure
from caffe2torch.compiler.structure.groups import Group, Item, is_module
from caffe2torch.compiler.structure.names import attribute_names, class_names
from caffe2torch.compiler.structure.titles import apart_from_stages, noun
from caffe2torch.formats.arrays import Array
from caffe2torch.net.layer import Layer
from caffe2torch.net.weights import Slot


@dataclass(frozen=True)
class Tree:
    graph: Graph
    root: Group  # named as its class
    blueprints: Blueprints
    paths: dict[Item, str]  # of every module, as `get_submodule` takes them
    weights: dict[str, Weight]  # the state dict, with a shared blob only once
    shared: dict[str, str]  # each further key of a shared blob, and its first

    def blobs(
        self, state: Mapping[str, Array], layers: Container[Layer]
    ) -> dict[Slot, Array]:
        """The values of these layers' Caffe blobs that a state dict stands for."""
        found: dict[Slot, Array] = {}
        for node in self.graph.nodes:
            keys = {name: f"{self.paths[node]}.{name}" for name in node.weights}
            own = {name: state[self.shared.get(key, key)] for name, key in keys.items()}
            for name, weight in node.weights.items():
                if weight.layer not in layers:
                    continue
                if weight.inverse:
                    found.update(weight.inverse(own[name], own))
                elif not (weight.is_buffer and np.array_equal(own[name], weight.array)):
                    raise weight.layer.error(
                        f"has no blob that could hold {keys[name]!r}. Convert without "
                        "--optimize, or keep the weights as safetensors."
                    )
        return found


def build_tree(graph: Graph, name: str, flat: bool, library: Library) -> Tree:
    items: Sequence[Item] = graph.nodes if flat else find_structure(graph)
    classes = class_names(library)
    class_name = classes.claim(name, "Net")
    blueprints = Blueprints(items, classes)
    outputs = tuple(graph.outputs.values())
    root = Group("model", class_name, tuple(items), graph.inputs, outputs)
    names = attribute_names()
    paths: dict[Item, str] = {}
    uses = Counter(item.name for item in items)
    modules = list(filter(is_module, items))
    # Where the prototxt repeats a layer's name, its blobs are what differ.
    wishes = [x.name if uses[x.name] == 1 else x.outputs[0].name for x in modules]
    for item, wish in zip(modules, apart_from_stages(modules, wishes), strict=True):
        paths.update(_paths(item, names.claim(wish, noun(item)), blueprints))
    return Tree(graph, root, blueprints, paths, *_state(graph, paths))


def _paths(item: Item, path: str, blueprints: Blueprints) -> Iterator[tuple[Item, str]]:
    yield item, path
    if isinstance(item, Group):
        blueprint = blueprints.by_signature.get(item.signature)
        attributes = blueprint.attributes if blueprint else range(len(item.items))
        for child, attribute in zip(item.items, attributes, strict=True):
            if is_module(child):
                yield from _paths(child, f"{path}.{attribute}", blueprints)


def _state(
    graph: Graph, paths: dict[Item, str]
) -> tuple[dict[str, Weight], dict[str, str]]:
    weights: dict[str, Weight] = {}
    shared: dict[str, str] = {}
    owners: dict[Slot, tuple[Node, str]] = {}
    for node in graph.nodes:
        for name, weight in node.weights.items():
            key = f"{paths[node]}.{name}"
            owner, first = owners.setdefault(weight.slot, (node, key))
            if owner is node:
                weights[key] = weight
            elif _same(weights[first], weight):
                shared[key] = first
            else:
                raise weight.layer.error(
                    f"shares a blob with {weights[first].layer.name!r}, but PyTorch "
                    "stores the two differently. Remove the name from its `param`."
                )
    return weights, shared


def _same(a: Weight, b: Weight) -> bool:
    return a.array.shape == b.array.shape and bool((a.array == b.array).all())

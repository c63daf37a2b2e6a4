"""A model's weights as a caffemodel, which the net's other prototxts can use."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from caffe2torch.compiler.pipeline import Conversion
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel import SavedLayer
from caffe2torch.formats.caffemodel_writer import write_layers
from caffe2torch.net.weights import Slot, blobs_in


def write_caffemodel(
    conversion: Conversion, state: Mapping[str, Array], path: Path
) -> None:
    """Raises ConversionError, before it writes, if a changed weight has no way back."""
    supply = conversion.supply
    blobs = {**supply.blobs, **_changed_blobs(conversion, state)}
    layers = (
        SavedLayer(layer.name, layer.type, blobs_in(blobs, partial(supply.slot, layer)))
        for layer in conversion.tree.graph.tops
    )
    write_layers((layer for layer in layers if layer.blobs), path)


def _changed_blobs(
    conversion: Conversion, state: Mapping[str, Array]
) -> dict[Slot, Array]:
    """A layer that is as it was keeps its very bytes."""
    tree, blobs = conversion.tree, {}
    changed = {w.layer for k, w in tree.weights.items() if (w.array != state[k]).any()}
    for node in tree.graph.nodes:
        keys = {name: f"{tree.paths[node]}.{name}" for name in node.weights}
        own = {name: state[tree.shared.get(key, key)] for name, key in keys.items()}
        for name, weight in node.weights.items():
            if weight.layer not in changed:
                continue
            if weight.inverse is None:
                raise weight.layer.error(
                    f"has no blob that could hold the changes to {keys[name]!r}. "
                    "Convert without --optimize, or keep the weights as safetensors."
                )
            for slot, values in weight.inverse(own[name], own).items():
                blobs[slot] = values.reshape(conversion.supply.blobs[slot].shape)
    return blobs

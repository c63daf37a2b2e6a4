"""The refusal of a net whose weights are not all there, with the likely reason."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import islice

from caffe2torch.errors import ConversionError, listing
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.caffemodel import unpadded
from caffe2torch.formats.templates import PLACEHOLDER
from caffe2torch.net.layer import Layer
from caffe2torch.net.weights import BlobsOf, SavedWeights


def missing_weights(
    missing: Collection[Layer], saved: SavedWeights, blobs_of: BlobsOf
) -> ConversionError:
    names = listing(layer.key for layer in missing)
    if saved.file is None:
        lines = [f"No caffemodel was given, and these layers need weights: {names}."]
    else:
        lines = [f"{saved.file} has no weights for these layers: {names}."]
        if saved.unused:
            lines.append(f"Its layers that the net lacks: {listing(saved.unused)}.")
        lines += islice(_reasons(missing, saved, blobs_of), 8)
    lines.append(
        "Give the matching caffemodel, or pass --init-missing to start those layers, "
        "untrained, from the prototxt's fillers."
    )
    return ConversionError("\n".join(lines))


def _reasons(
    missing: Collection[Layer], saved: SavedWeights, blobs_of: BlobsOf
) -> Iterator[str]:
    spare: defaultdict[object, list[str]] = defaultdict(list)
    for unused in reversed(saved.unmatched):
        spare[_shapes(unused.blobs)].append(unused.name)
    for layer in missing:
        if layer.key != layer.name:
            yield (
                f"{layer.name!r} on line {layer.fields.line} repeats a name. Caffe "
                "loads every saved copy into the first layer of a name, and none into "
                "the rest."
            )
            if (layer.key, 0) in saved.in_turn:
                yield "With --dialect opencv, each takes the next copy instead."
        elif PLACEHOLDER.search(layer.name):
            yield f"{layer.name!r} has a placeholder in it. Fill that with --define."
        elif alike := spare[_shapes(blobs_of(layer))]:
            yield (
                f"{layer.name!r} has the shapes of the saved {alike.pop()!r}. If they "
                "are one layer, give it that name in the prototxt."
            )
    names = [layer.name for layer in saved.net.layers]
    if saved.last_layer in names and not saved.unused:
        after = set(names[names.index(saved.last_layer) + 1 :])
        if all(layer.name in after for layer in missing):
            yield f"They all come after its last layer, {saved.last_layer!r}."


def _shapes(blobs: list[Array]) -> object:
    return tuple(unpadded(blob.shape) for blob in blobs)

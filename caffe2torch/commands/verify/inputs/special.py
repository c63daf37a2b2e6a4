"""Seeded values for inputs that are no images: labels, indices, boxes and so on."""

import math

import numpy as np

from caffe2torch.commands.verify.wiring import Wiring
from caffe2torch.formats.arrays import Array, Shape
from caffe2torch.net.layer import Blob, Layer
from caffe2torch.net.weights import BlobsOf

MOST_CLASSES = 256  # whole numbers are exact up to here, even in bfloat16

# From the strictest need to the mildest.
_INDICES = ("classes", "pixels", "rows", "samples")
_NEEDS = (
    *_INDICES,
    "rois",
    "im_info",
    "priors",
    "bits",
    "cont",
    "flags",
    "fractions",
    "offsets",
)


def special_input(
    blob: Blob, wiring: Wiring, blobs_of: BlobsOf, random: np.random.RandomState
) -> Array | None:
    """Values that all of an input's readers accept, or None if any will do."""

    def carriers(layer: Layer, bottom: Blob) -> list[Blob]:
        """The tops that hold the input's values, perhaps moved about."""
        at = layer.bottoms.index(bottom)
        passes = not (
            layer.needs(at) or blobs_of(layer) or (at and not layer.traits.joins)
        )
        return [top for top in layer.tops if passes and not layer.holds(top)]

    carrying = wiring.downstream([blob], carriers)
    uses = [
        (need, layer)
        for layer in wiring.order
        for at, bottom in enumerate(layer.bottoms)
        if bottom in carrying and (need := layer.needs(at)) in _NEEDS
    ]
    if not uses:
        return None
    need, shape = min((need for need, _ in uses), key=_NEEDS.index), wiring.shapes[blob]
    if need in _INDICES:
        limit = min(_choices(n, x, wiring, blobs_of) for n, x in uses if n in _INDICES)
        x = random.randint(min(limit, MOST_CLASSES), size=shape)
    else:
        readers = [layer for found, layer in uses if found == need]
        x = _draw(need, math.prod(shape), shape, readers, wiring, random)
    return np.asarray(x, np.float32).reshape(shape)


def _draw(
    need: str | None,
    count: int,
    shape: Shape,
    readers: list[Layer],
    wiring: Wiring,
    random: np.random.RandomState,
) -> Array:
    maps = [wiring.shapes[b] for b in wiring.inputs if len(wiring.shapes[b]) == 4]
    height, width = max((s[2:] for s in maps), key=math.prod, default=(224, 224))
    if need == "rois":
        images = min(wiring.shapes[layer.bottoms[0]][0] for layer in readers)
        rows = -(-count // 5)
        boxes = _boxes(rows, random) * ((width - 1, height - 1) * 2)
        return np.column_stack([random.randint(images, size=rows), boxes]).flat[:count]
    if need == "im_info":
        if readers[0].bottoms[0] in wiring.inputs:  # a map, at the usual stride
            height, width = 16 * height, 16 * width
        return np.resize(
            [height, width, *[1] * (max(shape[1:], default=count) - 2)], count
        )
    if need == "priors":
        variances = np.resize([0.1, 0.1, 0.2, 0.2], count // 2)
        return np.resize(np.append(_boxes(count // 8, random), variances), count)
    if need == "bits":  # half the pixels have classes
        bits = random.randint(2**20, size=count) * random.randint(2, size=count)
        return bits.astype(np.uint32).view(np.float32)
    if need == "cont":  # sequences start at the first step, and now and then later
        goes_on = random.uniform(size=shape) < 0.8
        goes_on[:1] = False
        return goes_on
    if need == "flags":
        return random.permutation(np.arange(1, count + 1) % 2)
    return random.uniform(0.01 if need == "fractions" else -1, 1, count)


def _choices(need: str | None, layer: Layer, wiring: Wiring, blobs_of: BlobsOf) -> int:
    """How many values a layer's labels or indices may take."""
    first = wiring.shapes[layer.bottoms[0]]
    if need == "rows":
        return (1, *blobs_of(layer)[0].shape)[-2]
    if need == "pixels":
        return math.prod(wiring.shapes[layer.tops[0]][2:])
    if need == "classes":  # one label for each row of scores
        return max(1, math.prod(first) // math.prod(wiring.shapes[layer.bottoms[1]]))
    return first[0]


def _boxes(count: int, random: np.random.RandomState) -> Array:
    """Rows of left, top, right and bottom, in 0..1."""
    return np.sort(random.uniform(size=(count, 2, 2)), axis=1).reshape(count, 4)

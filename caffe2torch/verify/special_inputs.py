"""Seeded values for inputs that are no pictures: labels, indices, boxes and so on."""

import math
from collections.abc import Iterator

import numpy as np

from caffe2torch.graph import Shape
from caffe2torch.layers.proposals import MODULES
from caffe2torch.reader.caffemodel import Array
from caffe2torch.reader.net import Blob, Layer
from caffe2torch.reader.weights import SavedWeights
from caffe2torch.verify.flips import holds_indices
from caffe2torch.verify.wiring import Wiring

MOST_CLASSES = 256  # whole numbers are exact up to here, even in bfloat16

_CLASSIFIERS = (
    *("SoftmaxWithLoss", "Accuracy", "SegAccuracy", "HingeLoss"),
    *("InfogainLoss", "MultinomialLogisticLoss"),
)
_PROPOSERS = ("Proposal", *(f"{module}.ProposalLayer" for module in MODULES))
_RECURRENT = ("LSTM", "RNN", "ConvLSTM")
_UNPOOLERS = ("Upsample", "Unpooling", "UNPOOLING")
# What a layer expects of a bottom, by its kind and the bottom's position. The order is
# from the strictest need to the mildest.
_NEEDS: dict[str, tuple[tuple[str, int], ...]] = {
    "indices": (
        *((kind, 1) for kind in (*_CLASSIFIERS, *_UNPOOLERS)),
        *(("MarginInnerProduct", 1), ("BatchReindex", 1), ("Embed", 0)),
    ),
    "rois": (("ROIPooling", 1), ("PSROIPooling", 1), ("ROIAlign", 1)),
    "im_info": tuple((kind, 2) for kind in _PROPOSERS),
    "priors": (("DetectionOutput", 2),),
    "bits": (("MultiChannelReweightedSigmoidCrossEntropyLoss", 1),),
    "cont": tuple((kind, 1) for kind in _RECURRENT),
    "flags": (("SigmoidCrossEntropyLoss", 1), ("ContrastiveLoss", 2), ("Filter", -1)),
    "fractions": (
        *((kind, 0) for kind in (*_PROPOSERS, "MultinomialLogisticLoss")),
        *(("InfogainLoss", 0), ("InfogainLoss", 2), ("AttPooling", 1)),
        *(("DetectionOutput", 1), ("DetectionOutput", 3)),
    ),
    "offsets": (
        *((kind, 1) for kind in _PROPOSERS),
        *((kind, at) for kind in _RECURRENT for at in (2, 3, 4)),
        *(("DetectionOutput", 0), ("DetectionOutput", 4)),
    ),
}
_NEED_OF = {use: need for need, uses in _NEEDS.items() for use in uses}
_JOINS = ("Concat", "Eltwise", "Filter")
_MAKES_VALID = ("Softmax", "Sigmoid", "ArgMax", "Threshold", "PriorBox")


def special_input(
    blob: Blob, wiring: Wiring, weights: SavedWeights, random: np.random.RandomState
) -> Array | None:
    """Values that all of an input's readers accept, or None if any will do."""
    uses = list(_uses(blob, wiring, weights))
    need = next((need for need in _NEEDS if need in dict(uses)), None)
    if need is None:
        return None
    readers = [layer for found, layer in uses if found == need]
    shape = wiring.shapes[blob]
    x = _draw(need, math.prod(shape), shape, readers, wiring, random)
    return np.asarray(x, np.float32).reshape(shape)


def _uses(
    blob: Blob, wiring: Wiring, weights: SavedWeights
) -> Iterator[tuple[str, Layer]]:
    """The needs of a blob's readers, also behind layers that only move values about."""
    carrying = {blob}
    for layer in wiring.layers:
        for at, bottom in enumerate(layer.bottoms):
            if bottom not in carrying:
                continue
            places = (at, at - len(layer.bottoms))
            needs = [_NEED_OF.get((layer.kind, place)) for place in places]
            if need := needs[0] or needs[1]:
                yield need, layer
            elif (at == 0 or layer.type in _JOINS) and _passes_on(layer, weights):
                carrying.update(t for t in layer.tops if not holds_indices(layer, t))


def _passes_on(layer: Layer, weights: SavedWeights) -> bool:
    return not (weights.of(layer) or layer.type.startswith(_MAKES_VALID))


def _draw(
    need: str,
    count: int,
    shape: Shape,
    readers: list[Layer],
    wiring: Wiring,
    random: np.random.RandomState,
) -> Array:
    maps = [wiring.shapes[b] for b in wiring.inputs if len(wiring.shapes[b]) == 4]
    height, width = max((s[2:] for s in maps), key=math.prod, default=(224, 224))
    if need == "indices":
        limit = min(_choices(layer, wiring) for layer in readers)
        return random.randint(min(limit, MOST_CLASSES), size=count)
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


def _choices(layer: Layer, wiring: Wiring) -> int:
    """How many values a layer's labels or indices may take."""
    first, top = wiring.shapes[layer.bottoms[0]], wiring.shapes[layer.tops[0]]
    if layer.type == "Embed":
        return int(layer.fields.embed_param.input_dim)
    if layer.type in _UNPOOLERS:
        return math.prod(top[2:])
    if layer.type in _CLASSIFIERS:  # one label for each row of scores
        return max(1, math.prod(first) // math.prod(wiring.shapes[layer.bottoms[1]]))
    return first[0] if layer.type == "BatchReindex" else top[-1]


def _boxes(count: int, random: np.random.RandomState) -> Array:
    """Rows of left, top, right and bottom, in 0..1."""
    return np.sort(random.uniform(size=(count, 2, 2)), axis=1).reshape(count, 4)

"""Inputs that are valid for every layer that reads them, and realistic in range."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.graph import Shape
from caffe2torch.layers.blobs import BlobSupply
from caffe2torch.layers.build import build_graph
from caffe2torch.pictures import read_picture
from caffe2torch.pipeline import Conversion
from caffe2torch.reader.caffemodel import Array, read_blob
from caffe2torch.reader.net import Blob, Layer
from caffe2torch.verify.special_inputs import special_input
from caffe2torch.verify.wiring import Wiring

# The ranges to which published nets scale their pixels, the most common first.
RANGES = ((-128, 127), (-1, 1), (0, 1), (0, 255), (-16, 16))
MOST_BATCH = 2
SMALL = 100_000  # values; an input below this keeps its batch


class InputMaker:
    """Seeded pictures for a net, and whatever else it takes."""

    def __init__(self, conversion: Conversion, wiring: Wiring) -> None:
        self.wiring = wiring = _with_small_batch(conversion, wiring)
        random = np.random.RandomState(0)
        drawn = {
            blob: special_input(blob, wiring, conversion.weights, random)
            for blob in wiring.inputs
        }
        self.special = {b.name: x for b, x in drawn.items() if x is not None}
        self.pictures = [blob for blob, x in drawn.items() if x is None]

    def seeded(self) -> Iterator[tuple[str, dict[str, Array]]]:
        """Whole sets of inputs to choose from, each with its description."""
        random = np.random.RandomState(1)
        textures = {b: _texture(self.wiring.shapes[b], random) for b in self.pictures}
        if any(self.wiring.makers[b].fields.has("transform_param") for b in textures):
            pixels = {
                blob.name: _transformed(255 * x, self.wiring.makers[blob])
                for blob, x in textures.items()
            }
            yield "seeded pixels, as transform_param says", {**self.special, **pixels}
        for low, high in RANGES:
            scaled = {
                blob.name: np.asarray(low + (high - low) * x, np.float32)
                for blob, x in textures.items()
            }
            span = f" from {low} to {high}" if textures else ""
            yield f"seeded values{span}", {**self.special, **scaled}

    def with_picture(self, path: Path) -> dict[str, Array]:
        """The seeded inputs, with a picture in each one that can take it."""
        inputs, shapes = next(self.seeded())[1], self.wiring.shapes
        fitting = [
            b for b in self.pictures if len(shapes[b]) == 4 and shapes[b][1] in (1, 3)
        ]
        if not fitting:
            taken = ", ".join(dimensions(shapes[b]) for b in self.wiring.inputs)
            raise ConversionError(
                f"--image needs an input with 1 or 3 channels, but the net takes "
                f"{taken or 'none'}. Leave it out, or give the inputs with --against."
            )
        for blob in fitting:
            inputs[blob.name] = _picture(path, shapes[blob], self.wiring.makers[blob])
        return inputs


def _picture(path: Path, shape: Shape, layer: Layer) -> Array:
    """BGR or grey in 0..255 at the declared size, then the layer's mean and scale."""
    batch, channels, height, width = shape
    picture = Image.fromarray(read_picture(path)).convert(
        "RGB" if channels > 1 else "L"
    )
    picture = picture.resize((width, height), Image.Resampling.BILINEAR)
    planes = np.atleast_3d(np.array(picture)).transpose(2, 0, 1)[::-1]
    # Every other one is mirrored, or batch statistics could have no spread.
    samples = [planes[..., :: -1 if at % 2 else 1] for at in range(batch)]
    return _transformed(np.stack(samples), layer)


def _transformed(pixels: Array, layer: Layer) -> Array:
    p = layer.fields.transform_param
    means = np.array(p.mean_value or [0.0])
    if p.mean_file and pixels.ndim == 4:
        try:
            image = read_blob(layer.open(p.mean_file).data)
            means = image.reshape(pixels.shape[1], -1).mean(axis=1)
        except (ConversionError, ValueError):  # published nets seldom come with it
            means = np.array([128.0])
    if pixels.ndim < 2 or len(means) != pixels.shape[1]:
        means = means.mean(keepdims=True)
    centred = pixels - means.reshape(-1, *[1] * (pixels.ndim - 2))
    return np.asarray(centred * p.scale, np.float32).reshape(pixels.shape)


def _texture(shape: Shape, random: np.random.RandomState) -> Array:
    """Values in 0..1. A map has patches of many sizes, which wake deep layers."""
    x: Array = np.asarray(random.uniform(size=shape))
    if len(shape) < 4 or min(shape[-2:]) < 16:
        return x
    height, width = shape[-2:]
    for level in range(1, int(math.log2(min(height, width)))):
        rows, columns = np.arange(height) >> level, np.arange(width) >> level
        grey = random.uniform(
            size=(shape[0], 1, *shape[2:-2], rows[-1] + 1, columns[-1] + 1)
        )
        tint = random.uniform(size=(*shape[:-2], *grey.shape[-2:]))
        x += (2 * grey + tint)[..., rows[:, None], columns] * level / 4
    return np.asarray((x - x.min()) / (x.max() - x.min()))


def _with_small_batch(conversion: Conversion, wiring: Wiring) -> Wiring:
    """The wiring at a batch of two, if the batch is large and the net allows that."""
    shapes: dict[Blob, Shape] = {blob: wiring.shapes[blob] for blob in wiring.inputs}
    largest = max(shapes.values(), key=math.prod, default=())
    if math.prod(largest) < SMALL or largest[0] <= MOST_BATCH:
        return wiring
    capped = {
        blob.name: (MOST_BATCH, *shape[1:]) if shape[:1] == largest[:1] else shape
        for blob, shape in shapes.items()
    }
    given = conversion.options.input_shapes or {}
    layers = set(conversion.net.layers)  # which an added auxiliary head is not among
    outputs = [blob.name for blob in wiring.outputs if wiring.makers[blob] in layers]
    options = replace(
        conversion.options, input_shapes={**given, **capped}, outputs=outputs
    )
    supply = BlobSupply(conversion.weights, conversion.dialect, init_missing=True)
    try:
        graph = build_graph(conversion.net, supply, conversion.dialect, options)
    except ConversionError:
        return wiring
    small = Wiring(graph)
    small.inputs = wiring.inputs
    return small

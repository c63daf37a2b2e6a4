"""Inputs that are valid for every layer that reads them, and realistic in range."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from caffe2torch.commands.verify.inputs.images import stretched_to
from caffe2torch.commands.verify.inputs.special import special_input
from caffe2torch.commands.verify.wiring import Wiring
from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.lowering.build import lower
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.formats.arrays import Array, Shape
from caffe2torch.formats.images import read_image
from caffe2torch.net.layer import Blob

# The ranges to which published nets scale their pixels, the most common first.
RANGES = ((-128, 127), (-1, 1), (0, 1), (0, 255), (-16, 16))
MOST_BATCH = 2
SMALL = 100_000  # values; an input below this keeps its batch


class InputMaker:
    """Seeded images for a net, and whatever else it takes."""

    def __init__(
        self,
        conversion: Conversion,
        wiring: Wiring,
        preprocessing: PreprocessingSpec | None,
    ) -> None:
        self.wiring = wiring = _with_small_batch(conversion, wiring)
        self.preprocessing = (
            preprocessing if preprocessing and preprocessing.is_known else None
        )
        random = np.random.RandomState(0)
        drawn = {
            blob: special_input(blob, wiring, conversion.supply.of, random)
            for blob in wiring.inputs
        }
        self.special = {b.name: x for b, x in drawn.items() if x is not None}
        self.images = [blob for blob, x in drawn.items() if x is None]
        self.fitting = [b for b in self.images if b.name in conversion.signature.images]

    def seeded(self) -> Iterator[tuple[str, dict[str, Array]]]:
        """Whole sets of inputs to choose from, each with its description."""
        random = np.random.RandomState(1)
        textures = {b: texture(self.wiring.shapes[b], random) for b in self.images}

        def scaled(low: int, high: int) -> dict[str, Array]:
            return self.special | {
                blob.name: np.asarray(low + (high - low) * x, np.float32)
                for blob, x in textures.items()
            }

        if self.preprocessing and self.fitting:
            inputs = scaled(*RANGES[0])
            for blob in self.fitting:
                pixels = 255 * textures[blob].transpose(0, 2, 3, 1)
                coloured = np.broadcast_to(pixels, (*pixels.shape[:3], 3))
                inputs[blob.name] = self._prepared(coloured, blob)
            yield "seeded images, preprocessed", inputs
        for low, high in RANGES:
            span = f" from {low} to {high}" if textures else ""
            yield f"seeded values{span}", scaled(low, high)

    def with_image(self, path: Path) -> tuple[str, dict[str, Array]]:
        """The seeded inputs, with an image in each one that can take it."""
        inputs, shapes = next(self.seeded())[1], self.wiring.shapes
        if not self.fitting:
            taken = ", ".join(dimensions(shapes[b]) for b in self.wiring.inputs)
            raise ConversionError(
                f"--image needs an input with 1 or 3 channels, but the net takes "
                f"{taken or 'none'}. Leave it out, or give the inputs with --against."
            )
        image = read_image(path)
        for blob in self.fitting:
            # Every other one is mirrored, or batch statistics could have no spread.
            turns = (-1 if at % 2 else 1 for at in range(shapes[blob][0]))
            inputs[blob.name] = self._prepared((image[:, ::n] for n in turns), blob)
        return (
            f"{path}, {'preprocessed' if self.preprocessing else 'as plain BGR'}",
            inputs,
        )

    def _prepared(self, images: Iterable[Array], blob: Blob) -> Array:
        """Preprocessed, but stretched to the size that the input declares."""
        spec = self.preprocessing or PreprocessingSpec()
        steps = stretched_to(spec, self.wiring.shapes[blob])
        return np.concatenate([steps(image).numpy() for image in images])


def texture(shape: Shape, random: np.random.RandomState) -> Array:
    """Values in 0..1. A map has patches of many sizes, which wake deep layers."""
    x: Array = np.asarray(random.uniform(size=shape))
    if len(shape) < 4 or min(shape[-2:]) < 16:
        return x
    height, width = shape[-2:]
    for level in range(1, int(math.log2(min(height, width)))):
        rows, columns = np.arange(height) >> level, np.arange(width) >> level
        grayscale = random.uniform(
            size=(shape[0], 1, *shape[2:-2], rows[-1] + 1, columns[-1] + 1)
        )
        tint = random.uniform(size=(*shape[:-2], *grayscale.shape[-2:]))
        x += (2 * grayscale + tint)[..., rows[:, None], columns] * level / 4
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
    sources = Sources(
        conversion.net, conversion.weights, conversion.options, conversion.registry
    ).returning(outputs, input_shapes={**given, **capped}, init_missing=False)
    try:
        graph = lower(sources).graph()
    except ConversionError:
        return wiring
    small = Wiring(graph)
    small.inputs = wiring.inputs
    return small

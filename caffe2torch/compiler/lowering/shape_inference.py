"""Shape inference for the inputs that a prototxt leaves open, by trying the net.

The layers' own converters test each guess, so no geometry is repeated here. A guess
is only the size at which the model is described: it runs at any other.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from caffe2torch.compiler.ir.graph import Value
from caffe2torch.compiler.lowering.blobs import BlobMismatch
from caffe2torch.compiler.lowering.driver import Lowering, Shapes
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.errors import ConversionError, dimensions
from caffe2torch.formats.arrays import Shape
from caffe2torch.net.declared_shapes import Hint, hints
from caffe2torch.net.layer import Blob, Layer, LayerError

_USUAL_SIDES = (224, 473, 227, 256, 28, 32, 299, 64, 96, 112, 128, 321, 384, 512, 513)
_USUAL_FRAMES = ((480, 640), (360, 480), (240, 320), (512, 1024))
_LARGEST_SIDE = 2048
_MOST_WORK = 40_000  # layers tried, after which nothing more is repaired


class _Trial(NamedTuple):
    shapes: Shapes
    error: ConversionError | None
    reached: int  # how many layers took these shapes
    missing: list[Shape]  # the blobs that fillers would have to make
    values: Mapping[Blob, Value]


def infer_input_shapes(sources: Sources) -> Shapes:
    """A shape for every top of the input layers that the outputs need."""
    return _Search(sources).shapes()


class _Search:
    def __init__(self, sources: Sources) -> None:
        self.sources, layers = sources, sources.needed
        self.makers: dict[str, Layer] = {}
        self.hints: dict[str, Hint] = {}
        given = sources.options.input_shapes or {}
        for layer in (layer for layer in layers if layer.is_input):
            for (name, _), hint in zip(layer.tops, hints(layer), strict=True):
                self.makers[name] = layer
                self.hints[name] = _with_known_channels(hint, name, sources)
                if name in given:
                    self.hints[name] = Hint(tuple(given[name]), firm=True)
        self.given = given
        read = {blob.name for layer in layers for blob in layer.bottoms}
        self.open = [
            name
            for name, hint in self.hints.items()
            if name in read and name not in given and not hint.is_complete
        ]
        self.work = 0
        self.errors: defaultdict[int, list[ConversionError]] = defaultdict(list)

    def shapes(self) -> Shapes:
        if not self.open:
            return self._guess(_USUAL_SIDES[0])
        first = best = self._repaired(_USUAL_SIDES[0])
        if self._feeding(first) and self._size_is_open():
            best = self._search_sides(first)
        if best.error is None:
            self._check_unambiguous(best)
        elif blamed := self._blamed(best):
            raise self._ask(blamed, f"No size that was tried fits. {best.error}")
        return best.shapes

    def _size_is_open(self) -> bool:
        return any(0 in self.hints[name].shape[2:] for name in self.open)

    def _search_sides(self, first: _Trial) -> _Trial:
        """The usual squares; halving, since blobs grow with the image; then frames."""
        side, *usual = _USUAL_SIDES
        best, trial, low, high = first, first, 1, _LARGEST_SIDE
        halving = False
        while trial.error:
            if isinstance(trial.error, BlobMismatch):
                too_large = math.prod(trial.error.needed) > math.prod(trial.error.found)
                low, high = (low, side - 1) if too_large else (side + 1, high)
            elif halving:  # a map that is too small for some kernel
                low = side + 1
            if low > high:
                break
            usual = [one for one in usual if low <= one <= high]
            halving = not usual
            side = (low + high) // 2 if halving else usual.pop(0)
            trial = self._repaired(side)
            best = max(best, trial, key=lambda one: one.reached)
        frames = (self._repaired(*frame) for frame in _USUAL_FRAMES if best.error)
        return next((one for one in frames if not one.error), best)

    def _guess(self, side: int, width: int = 0) -> Shapes:
        """The hints, with open sizes taken from the first image or from `side`."""
        known = sorted(self.hints, key=lambda name: name not in self.given)
        images = [self.hints[name].shape for name in known]
        batch = next((shape[0] for shape in images if shape and shape[0]), 1)
        sizes = (s[-2:] for s in images if len(s) == 4 and 0 not in s[-2:])
        size = (
            (side, width or side)
            if side != _USUAL_SIDES[0]
            else next(sizes, (side, side))
        )
        shapes = {}
        for name, (shape, _) in self.hints.items():
            lead = self.makers[name].tops[0].name
            if lead in self.given and name not in self.given and shape:
                # A label follows the shape that the user gave to its image.
                image = self.hints[lead].shape
                shape = (*image[:1], *shape[1:2], *image[2:])[: len(shape)]
            usual = (batch, 3, *[1] * (len(shape) - 4), *size)
            filled = tuple(n or other for n, other in zip(shape, usual, strict=False))
            shapes[name] = shape if name in self.given else filled
        return shapes

    def _repaired(self, side: int, width: int = 0) -> _Trial:
        """Change one input at a time, for as long as that gets the net further."""
        trial = self._try(self._guess(side, width))
        while trial.error:
            repairs = map(self._try, self._repairs(trial))
            further = next(
                (one for one in repairs if one.reached > trial.reached), None
            )
            if further is None:
                break
            trial = further
        return trial

    def _repairs(self, trial: _Trial) -> Iterator[Shapes]:
        for name in self._feeding(trial):
            if self.work > _MOST_WORK:
                return
            hint = self.hints[name]
            for shape in dict.fromkeys(self._candidates(name, trial)):
                agrees = len(shape) == len(hint.shape) and all(
                    n in (0, m) for n, m in zip(hint.shape[1:], shape[1:], strict=True)
                )
                is_new = shape != trial.shapes[name] and min(shape, default=1) > 0
                if is_new and (agrees or not hint.firm):
                    yield {**trial.shapes, name: shape}

    def _candidates(self, name: str, trial: _Trial) -> Iterator[Shape]:
        error = trial.error
        assert isinstance(error, LayerError) and error.layer
        if error.layer.is_input:  # too large, which another size will mend
            return
        batch, channels, *size = *trial.shapes[name], *[1] * 2
        size = size[: max(len(trial.shapes[name]) - 2, 0)]
        if isinstance(error, BlobMismatch):
            for needed, found in zip(
                error.needed[::-1], error.found[::-1], strict=False
            ):
                if needed != found:
                    yield (batch, channels * found // needed, *size)
                    yield (batch, channels + found - needed, *size)
                    yield (batch, found, 1, 1)
            return
        others = error.layer.bottoms[:3] if len(error.layer.bottoms) > 1 else ()
        for shape in filter(None, (trial.values[blob].shape for blob in others)):
            yield from (shape, (shape[0], 1, *shape[2:])[: len(shape)], shape[:1])
            yield (shape[0], channels, *shape[2:])
        for shape in trial.shapes.values():
            yield (batch, 1, *shape[2:])
        yield from ((batch,), (batch, 1), (batch, 3), (batch, 3, *size))

    def _feeding(self, trial: _Trial) -> list[str]:
        """The open inputs that reach the layer at which a trial failed, last first."""
        if not isinstance(trial.error, LayerError) or not trial.error.layer:
            return []
        failed = trial.error.layer
        layers = [*self.sources.net.flow.upstream(failed.bottoms), failed]
        read = {blob.name for layer in layers for blob in layer.bottoms}
        read.update(top.name for top in failed.tops if failed.is_input)
        return [name for name in reversed(self.open) if name in read][:8]

    def _blamed(self, trial: _Trial) -> str | None:
        """An open input on whose shape the error depends: it may be the cause."""
        for name in self._feeding(trial):
            for shape in self._variants(name, trial.shapes[name]):
                if self._try({**trial.shapes, name: shape}).reached > trial.reached:
                    return name
            if _varies(trial.error, self.errors[trial.reached]):
                return name
        return None

    def _variants(self, name: str, shape: Shape) -> Iterator[Shape]:
        """The shape with its open channels, and then its open size, made larger."""
        hint = self.hints[name]
        if len(shape) > 1 and not (hint.firm and hint.shape[1]):
            yield (shape[0], 2 * shape[1], *shape[2:])
        if not (hint.firm and all(hint.shape[2:])):
            yield (*shape[:2], *(2 * n for n in shape[2:] or [1]))

    def _check_unambiguous(self, found: _Trial) -> None:
        """Fillers would make a blob of any shape, so a wrong guess would go unseen."""
        if not (found.missing and self.sources.options.init_missing):
            return
        for name in self.open:
            for shape in self._variants(name, found.shapes[name]):
                other = self._try({**found.shapes, name: shape})
                saved_blob_objects = isinstance(other.error, BlobMismatch)
                differs = other.missing != found.missing[: len(other.missing)]
                if differs and not saved_blob_objects:
                    raise self._ask(name, "The sizes of untrained layers depend on it.")

    def _ask(self, name: str, reason: str) -> ConversionError:
        known = dimensions(self.hints[name].shape).split("x")
        example = ",".join(
            letter if size == "0" else size
            for size, letter in zip(
                known, "NCHW" if len(known) < 5 else "NCDHW", strict=False
            )
        )
        return self.makers[name].error(
            f"does not give the shape of {name!r}. Pass --input-shape "
            f"{name}={example}.\n{reason}"
        )

    def _try(self, shapes: Shapes) -> _Trial:
        self.work += len(self.sources.needed)
        lowering, error = Lowering(self.sources, shapes), None
        try:
            lowering.run(self.sources.needed)
        except ConversionError as caught:
            error = caught.with_traceback(None)
            self.errors[len(lowering.nodes)].append(error)
        supply = lowering.supply
        missing = [blob.shape for layer in supply.missing for blob in supply.of(layer)]
        return _Trial(shapes, error, len(lowering.nodes), missing, lowering.values)


def _with_known_channels(hint: Hint, name: str, sources: Sources) -> Hint:
    known, shape = sources.dialect.known, hint.shape
    if known and name in known.channels and shape[1:2] == (0,):
        return hint._replace(shape=(shape[0], known.channels[name], *shape[2:]))
    return hint


def _varies(error: ConversionError | None, others: list[ConversionError]) -> bool:
    """Whether what is wrong at one layer changed from trial to trial."""
    if not isinstance(error, BlobMismatch):
        return any(str(other) != str(error) for other in others)
    tried = [other.needed for other in others if isinstance(other, BlobMismatch)]
    return all(
        len({shape[-back] for shape in tried if len(shape) >= back}) > 1
        for back, (needed, found) in enumerate(
            zip(error.needed[::-1], error.found[::-1], strict=False), 1
        )
        if needed != found
    )

"""The norms' saved statistics, as a witness to the preprocessing and the dialect.

They record what the author's Caffe computed on the author's images, so they can check
what the model and the reference share.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from caffe2torch.commands.verify.inputs.images import stretched_to
from caffe2torch.compiler.preprocessing.spec import PreprocessingSpec
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.images import read_image

LIMIT = 2.5  # of a distance. A scale that is off by 255 gives ln(255), or 5.5
CLEARLY_CLOSER = 0.5
MOST_IMAGES = 8
FEWEST_VALUES = 32  # in a channel, for its variance to say anything
FIRST_NORMS = 2  # by which preprocessing is judged: later ones have evened it out
BLIND_SPOTS = "The statistics cannot tell RGB from BGR, nor a mean from a nearby one."


class Recipe(NamedTuple):
    """A mean in B, G, R order, and a scale. `rarity` counts against it."""

    mean: tuple[float, ...]
    scale: float
    rarity: float = 0

    @property
    def flags(self) -> str:
        mean, divisor = ",".join(f"{m:g}" for m in self.mean), f"{1 / self.scale:g}"
        scale = min(f"{self.scale:g}", f"1/{divisor}", key=len)
        return f"--mean {mean}" + f" --scale {scale}" * (self.scale != 1)


_IMAGENET, _CITYSCAPES, _RARE = (104, 117, 123), (73, 83, 72), 0.2
USUAL = (
    Recipe(_IMAGENET, 1),
    Recipe((0,), 1),
    Recipe((0,), 1 / 255),
    Recipe((127.5,), 1 / 127.5),
    Recipe(_IMAGENET, 0.017),
    Recipe(_IMAGENET, 1 / 255, _RARE),
    Recipe((127.5,), 1 / 255, _RARE),
    Recipe(_CITYSCAPES, 1, _RARE),
    Recipe(_CITYSCAPES, 0.022, _RARE),
)


class Reading(NamedTuple):
    """One norm's input against its statistics, pooled over its channels.

    Pooling lets the channels that follow brightness and colour count most. They vary
    less from one set of images to another than those that follow fine detail.
    """

    layer: str
    mean_error: float  # in saved deviations
    deviation_ratio: float

    @property
    def distance(self) -> float:
        ratio = math.log(self.deviation_ratio or 1e-30)
        distance = math.hypot(math.asinh(self.mean_error), ratio)
        return math.inf if math.isnan(distance) else distance


@dataclass(frozen=True)
class Statistics:
    images: int
    readings: list[Reading]
    closer: tuple[Recipe, float] | None  # with its distance in the first norms

    @property
    def first_misfit(self) -> Reading | None:
        return next((x for x in self.readings if x.distance > LIMIT), None)

    @property
    def early_distance(self) -> float:
        return _early(self.readings)


class _Enough(Exception):
    pass


class Witness:
    """Shows images to a model under `eval()`, in place of some of its `inputs`."""

    def __init__(
        self,
        model: nn.Module,
        inputs: Mapping[str, Tensor],
        image_inputs: Sequence[str],
        paths: Sequence[Path],
        layers: Mapping[str, str] | None = None,
    ) -> None:
        self.model, self.inputs, self.image_inputs = model.eval(), inputs, image_inputs
        self.norms = {
            module: (layers or {}).get(path, path)
            for path, module in model.named_modules()
            if _was_gathered(module)
        }
        step = math.ceil(len(paths) / MOST_IMAGES)
        spread = paths[::step] if paths and self.norms and image_inputs else []
        self.images = [self._resized(read_image(path)) for path in spread]

    def statistics(self, preprocessing: PreprocessingSpec) -> Statistics | None:
        """None if the images reach no norm that has statistics."""
        if not (readings := self.readings(preprocessing)):
            return None
        closer, distance = None, _early(readings)
        if distance > CLEARLY_CLOSER:
            closer = self.closest(preprocessing)
        if closer and closer[1] + closer[0].rarity > distance - CLEARLY_CLOSER:
            closer = None
        return Statistics(len(self.images), readings, closer)

    def closest(self, preprocessing: PreprocessingSpec) -> tuple[Recipe, float] | None:
        """The recipe that fits the first norms best, if it fits."""
        if not self.images:
            return None
        scored = []
        for recipe in self._recipes(preprocessing):
            tried = replace(preprocessing, mean=recipe.mean, scale=recipe.scale)
            scored.append((recipe, _early(self.readings(tried, FIRST_NORMS))))
        best = min(scored, key=lambda pair: pair[1] + pair[0].rarity)
        return best if best[1] <= LIMIT else None

    def readings(
        self, spec: PreprocessingSpec, most: float = math.inf
    ) -> list[Reading]:
        seen: dict[nn.Module, list[Tensor]] = {}

        def see(norm: nn.Module, arguments: tuple[Tensor, ...]) -> None:
            x = arguments[0].float()
            variance, mean = torch.var_mean(x, [0, *range(2, x.ndim)], correction=0)
            counts = torch.full_like(mean, x.numel() // len(mean))
            seen.setdefault(norm, []).append(
                torch.stack([mean, variance, counts]).cpu()
            )
            if len(seen) >= most and norm is next(reversed(seen)):
                raise _Enough

        with ExitStack() as hooks, torch.no_grad():
            for norm in self.norms:
                hooks.enter_context(norm.register_forward_pre_hook(see))
            for image in self.images:
                with suppress(_Enough):
                    self.model(*map(partial(self._input, image, spec), self.inputs))
        found = (_reading(self.norms[norm], norm, seen[norm]) for norm in seen)
        return [reading for reading in found if reading]

    def _recipes(self, given: PreprocessingSpec) -> Iterator[Recipe]:
        """The usual ones; and the given one, if it only mistakes 0..1 for 0..255."""
        is_gray = self.inputs[self.image_inputs[0]].shape[1] == 1
        for recipe in USUAL:
            gray = (round(sum(recipe.mean) / len(recipe.mean), 1),)
            yield recipe._replace(mean=gray) if is_gray else recipe
        if not any(mean := given.mean_values):
            return
        # A mean that is not the one that everybody tries is likely to be the author's.
        is_habit = 110 < sum(mean) / len(mean) < 130
        for factor in (255, 1 / 255):
            yield Recipe(mean, given.scale * factor, 0 if is_habit else -LIMIT / 2)

    def _resized(self, image: Array) -> Array:
        """Once, and not for every recipe."""
        size = self.inputs[self.image_inputs[0]].shape[2:]
        pixels = stretched_to(PreprocessingSpec(), (1, 3, *size)).pixels(image)
        return pixels.flip(0).permute(1, 2, 0).numpy().astype(np.uint8)

    def _input(self, image: Array, spec: PreprocessingSpec, name: str) -> Tensor:
        like = self.inputs[name]
        if name not in self.image_inputs:
            return like
        return stretched_to(spec, tuple(like.shape))(image).to(like).expand_as(like)


def _was_gathered(module: nn.Module) -> bool:
    """A norm that was folded away or never trained has a mean of 0 all through."""
    mean = getattr(module, "running_mean", None)
    return isinstance(mean, Tensor) and bool(mean.any())


def _reading(layer: str, norm: nn.Module, seen: list[Tensor]) -> Reading | None:
    means, variances, counts = torch.stack(seen).double().unbind(1)
    if counts[:, 0].sum() < FEWEST_VALUES:
        return None
    mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
    saved_mean, saved_variance = (
        norm.get_buffer(name).cpu().double() for name in ("running_mean", "running_var")
    )
    total = saved_variance.sum()
    error = ((mean - saved_mean).square().sum() / total).sqrt()
    return Reading(layer, float(error), float((variance.sum() / total).sqrt()))


def _early(readings: Sequence[Reading]) -> float:
    distances = [reading.distance for reading in readings[:FIRST_NORMS]]
    return sum(distances) / len(distances) if distances else math.inf

"""Caffe's own view of a net: its inserted splits, and where gradients go."""

from collections import Counter
from collections.abc import Iterator, Sequence

from caffe2torch.compat.engine.steps import Split, Step
from caffe2torch.net.aliasing import SHARED_MEMORY

Place = tuple[Step, int]  # a top, by its layer and position


def is_hidden(step: Step) -> bool:
    """Whether it only brings a view up to date, which Caffe has no layer for."""
    return bool(step.layer.type == SHARED_MEMORY)


def with_splits(steps: Sequence[Step]) -> Iterator[tuple[Step, list[float]]]:
    """Each step with its tops' loss weights, and a Split after a top with two uses."""
    makers: dict[str, Place] = {}
    sources: dict[Step, list[Place]] = {}
    uses: Counter[Place] = Counter()
    for step in (step for step in steps if not is_hidden(step)):
        sources[step] = [makers[name] for name in step.bottom_names]
        uses.update(sources[step])
        makers.update((name, (step, at)) for at, name in enumerate(step.top_names))
        uses.update((step, at) for at, x in enumerate(_stated_weights(step)) if x)
    copies: dict[Place, Iterator[str]] = {}
    for step in steps:
        for at, place in enumerate(sources.get(step, ())):
            if place in copies:
                step.bottom_names[at] = next(copies[place])
        weights, splits = _loss_weights(step), []
        for at, name in enumerate(step.top_names):
            if uses[step, at] > 1:
                split = Split(f"{name}_{step.name}_{at}_split", "Split")
                split.bottom_names = [name]
                split.top_names = [f"{split.name}_{n}" for n in range(uses[step, at])]
                moved = weights[at] if _stated_weights(step) else 0.0
                copies[step, at] = iter(split.top_names[bool(moved) :])
                splits.append((split, [moved] + [0.0] * (uses[step, at] - 1)))
                weights[at] -= moved
        yield step, weights
        yield from splits


def _stated_weights(step: Step) -> list[float]:
    weights: list[float] = step.source.fields.loss_weight if step.source else []
    if step.source and len(weights) not in (0, len(step.top_names)):
        raise step.source.error("needs one loss_weight for each top, or none.")
    return weights


def _loss_weights(step: Step) -> list[float]:
    is_loss = bool(step.source and step.source.traits.loss)
    usual = [float(is_loss and not at) for at in range(len(step.top_names))]
    return _stated_weights(step) or usual


def plan_backward(steps: Sequence[Step], forced: bool) -> None:
    """Unless forced, a gradient flows only from a loss to a weight that learns."""
    steps = [step for step in steps if not is_hidden(step)]
    learning: set[str] = set()
    for step in steps:
        given = step.source.fields.propagate_down if step.source else []
        usual = [name in learning for name in step.bottom_names]
        step.propagates = list(given) if len(given) == len(usual) else usual
        step.learns = [bool(step.multipliers(at)[0]) for at in range(len(step.weights))]
        step.needs_backward = any(usual) or any(step.learns)
        learning.update(step.top_names if step.needs_backward else ())
    under_loss: set[str] = set()
    stopped: set[str] = set()
    for step in reversed(steps):
        is_scored = any(top.loss_weight for top in step.tops)
        is_scored |= not under_loss.isdisjoint(step.top_names)
        if not is_scored or stopped.issuperset(step.top_names):
            step.needs_backward, step.propagates = False, [False] * len(step.bottoms)
        under_loss.update(step.bottom_names if is_scored else ())
        flags = zip(step.bottom_names, step.propagates, strict=True)
        stopped.update(name for name, flag in flags if not flag)
    for step in steps if forced else ():
        step.needs_backward, step.learns = True, [True] * len(step.weights)
        step.propagates = [
            flag or not _is_label(step, at) for at, flag in enumerate(step.propagates)
        ]


def _is_label(step: Step, at: int) -> bool:
    layer = step.source
    return bool(layer and layer.traits.loss and at and layer.needs(at))

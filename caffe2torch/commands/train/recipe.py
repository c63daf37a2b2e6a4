"""The parts of fine-tuning without a solver file: logits, losses and the optimizer."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from caffe2torch.commands.train.settings import Recipe
from caffe2torch.runtime.layers.sigmoid_losses import SigmoidLoss
from caffe2torch.runtime.losses import SoftmaxLoss
from caffe2torch.runtime.mask_losses import MaskEdgeLoss, MaskIoULoss

IMAGE, MASK = "image", "mask"
IGNORED = -1
_STEP = 0.3
_SGD_RATE = 1e-3
_DECAYS = {"adamw": 0.01, "sgd": 1e-4}


class Logits(nn.Module):
    """A model's maps as logits, at the size of its input. It relies on no name inside
    the model, since that may have been edited.
    """

    input_names = (IMAGE,)

    def __init__(
        self, model: nn.Module, inputs: int, is_probability: Mapping[str, bool]
    ) -> None:
        super().__init__()
        self.model, self.inputs, self.is_probability = model, inputs, is_probability
        self.output_names = tuple(f"logits {name}" for name in is_probability)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        before: dict[Tensor, Tensor] = {}

        def note(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
            if isinstance(module, nn.Sigmoid) == (output.shape[1:2] == (1,)):
                before[output] = inputs[0]

        with ExitStack() as hooks:
            for module in self.model.modules():
                if isinstance(module, nn.Sigmoid | nn.Softmax):
                    hooks.enter_context(module.register_forward_hook(note))
            result = self.model(*[image] * self.inputs)
        found = {}
        for key, name in zip(self.output_names, self.is_probability, strict=True):
            x = result if isinstance(result, Tensor) else result[name]
            if self.is_probability[name]:
                x = before[x] if x in before else _logits_of(x)
            if x.shape[2:] != image.shape[2:]:
                x = F.interpolate(x, image.shape[2:], mode="bilinear")
            found[key] = x
        return found


def _logits_of(p: Tensor) -> Tensor:
    """Squeezed away from 0 and 1, since clamping would cut the gradient off."""
    p = p * (1 - 2e-6) + 1e-6
    return p[:, -1:].logit() if p.shape[1] <= 2 else p.log()


class MaskCriterion(nn.Module):
    """Each loss is the mean over the `main` maps. Side maps get the cross-entropy."""

    output_names = ("total",)

    def __init__(
        self, names: Sequence[str], main: int, weights: Mapping[str, float]
    ) -> None:
        super().__init__()
        self.input_names, self.main, self.weights = (MASK, *names), main, weights

    def forward(self, mask: Tensor, *logits: Tensor) -> dict[str, Tensor]:
        terms = {}
        for name in self.weights:
            maps = logits[self.main :] if name == "side" else logits[: self.main]
            costs = [_loss(name, x.shape[1] > 1)(x, mask) for x in maps]
            terms[name] = torch.stack(costs).mean()
        total = torch.stack([self.weights[name] * x for name, x in terms.items()]).sum()
        return {**{f"{name}_loss": x for name, x in terms.items()}, "total": total}


def _loss(name: str, softmax: bool) -> nn.Module:
    if name in ("iou", "edge"):
        return (MaskIoULoss if name == "iou" else MaskEdgeLoss)(softmax, IGNORED)
    return SoftmaxLoss(IGNORED) if softmax else SigmoidLoss((IGNORED,), "valid")


def make_optimizer(weights: Sequence[Tensor], recipe: Recipe) -> Optimizer:
    filters = [weight for weight in weights if weight.dim() > 1]
    rest = [weight for weight in weights if weight.dim() <= 1]
    decay = recipe.weight_decay
    decay = _DECAYS[recipe.optimizer] if decay is None else decay
    groups: list[dict[str, Any]] = [
        {"params": filters, "weight_decay": decay},
        {"params": rest},
    ]
    if recipe.optimizer == "sgd":
        return torch.optim.SGD(groups, recipe.learning_rate or _SGD_RATE, momentum=0.9)
    rate = recipe.learning_rate or _fitting_rate(filters or rest)
    return torch.optim.AdamW(groups, rate, weight_decay=0)


def _fitting_rate(filters: Sequence[Tensor]) -> float:
    """Adam moves all of a filter's weights by about the rate, and largely in step,
    while their own effects add up only as the root of their number. So the rate that
    changes the outputs by a given share is a weight's size over that root.
    """
    sizes = (
        float(w.detach().abs().sum()) / math.prod(w.shape[1:]) ** 0.5 for w in filters
    )
    mean = sum(sizes) / sum(weight.numel() for weight in filters)
    return float(f"{_STEP * mean:.2g}") or _SGD_RATE


class WarmupLR(LRScheduler):
    """Rises evenly through the warm-up, and then follows the schedule down to 0."""

    def __init__(self, optimizer: Optimizer, recipe: Recipe, max_iter: int) -> None:
        self.schedule, self.max_iter = recipe.schedule, max_iter
        self.warmup = math.ceil(recipe.warmup * max_iter)
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        at = self.last_epoch
        done = min(max(at - self.warmup, 0) / max(self.max_iter - self.warmup, 1), 1)
        falls = {
            "cosine": (1 + math.cos(math.pi * done)) / 2,
            "poly": (1 - done) ** 0.9,
        }
        share = min((at + 1) / (self.warmup + 1), falls.get(self.schedule, 1))
        return [rate * share for rate in self.base_lrs]


def averaging(optimizer: Optimizer, passes: int) -> None:
    """Let `Solver` add up that many passes for a step, and take their mean."""

    def divide(*_: object) -> None:
        for weight in (w for group in optimizer.param_groups for w in group["params"]):
            if weight.grad is not None:
                weight.grad /= passes

    if passes > 1:
        optimizer.defaults["iter_size"] = passes
        optimizer.register_step_pre_hook(divide)

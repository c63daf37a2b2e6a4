"""How fine-tuning moves the weights: the optimizer, its rate and its schedule."""

import copy
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from caffe2torch.commands.train.feed import Batch
from caffe2torch.commands.train.settings import Recipe
from caffe2torch.errors import ConversionError
from caffe2torch.runtime.solver import loss_terms

_FILTER_CHANGE = 0.4  # of its output, if all of a filter's weights move together
_LOSS_CHANGE = 4  # to first order, if all of the net's weights do
_LEAST_WARMUP = 10  # Adam's first steps move all weights together
_SGD_RATE = 1e-3
_DECAYS = {"adamw": 0.01, "sgd": 1e-4}


def make_optimizer(
    net: nn.Module, criterion: nn.Module, recipe: Recipe, trial: Iterable[Batch]
) -> Optimizer:
    """The `trial` batches are read only to find a rate."""
    weights = [weight for weight in net.parameters() if weight.requires_grad]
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
    rate = recipe.learning_rate or min(
        _rate_by_size(filters or rest), _rate_by_slope(net, criterion, trial)
    )
    rate = recipe.learning_rate or float(f"{rate:.2g}")
    return torch.optim.AdamW(groups, rate, weight_decay=0)


def _rate_by_size(filters: Sequence[Tensor]) -> float:
    """Adam moves each weight by about the rate, whatever its gradient. A filter's
    output grows with the root of its number of weights, and that change with all.
    """
    sizes = (w.detach().abs().sum() / math.prod(w.shape[1:]) ** 0.5 for w in filters)
    mean = float(sum(sizes)) / sum(weight.numel() for weight in filters)
    return _FILTER_CHANGE * mean or _SGD_RATE


def _rate_by_slope(
    net: nn.Module, criterion: nn.Module, trial: Iterable[Batch]
) -> float:
    """In a deep net the changes of all the layers add up, as the gradient shows."""
    net, slopes = copy.deepcopy(net), []
    # A fault shows again in the first steps, which report it.
    with suppress(ConversionError, RuntimeError, ValueError, IndexError, TypeError):
        torch.manual_seed(0)
        for batch in trial:
            net.zero_grad()
            torch.autograd.backward(loss_terms(net, criterion, batch)["total"])
            gradients = (w.grad for w in net.parameters() if w.grad is not None)
            slopes.append(sum(float(gradient.abs().sum()) for gradient in gradients))
    slope = fmean(slopes or [0])
    return _LOSS_CHANGE / slope if 0 < slope < math.inf else math.inf


class WarmupLR(LRScheduler):
    """Rises evenly through the warm-up, and then follows the schedule down to 0."""

    def __init__(self, optimizer: Optimizer, recipe: Recipe, max_iter: int) -> None:
        self.schedule, self.max_iter = recipe.schedule, max_iter
        share = math.ceil(recipe.warmup * max_iter)
        self.warmup = share and max(share, _LEAST_WARMUP)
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

"""Caffe's six update rules and its rate policies, in torch's interfaces."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

ParameterGroup = dict[str, Any]
TensorLists = list[list[Tensor]]


def parameter_groups(
    model: nn.Module, multipliers: Mapping[str, tuple[float, float]]
) -> list[ParameterGroup]:
    """One group for each (lr_mult, decay_mult). An lr_mult of 0 freezes a parameter."""
    if isinstance(model, nn.parallel.DistributedDataParallel):
        raise TypeError("Make the optimizer first, and wrap the model afterwards.")
    state = model.state_dict(keep_vars=True)
    chosen = {state[key]: pair for key, pair in multipliers.items()}
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for parameter in model.parameters():
        pair = chosen.get(parameter, (1, 1))
        if pair[0] == 0:
            parameter.requires_grad_(False)
        if parameter.requires_grad:
            groups.setdefault(pair, []).append(parameter)
    if not groups:
        raise ValueError("every weight is frozen, so there is nothing to train")
    return [
        {"params": members, "lr_mult": lr_mult, "decay_mult": decay_mult}
        for (lr_mult, decay_mult), members in groups.items()
    ]


class CaffeOptimizer(Optimizer):
    """What Caffe does to the gradients before any update rule, in Caffe's order.

    They are clipped, divided by `iter_size`, and joined by the weight decay, all in
    place. So call `backward` on `iter_size` undivided losses before each `step`.
    A parameter without a gradient still decays.
    """

    histories: tuple[str, ...] = ()

    def __init__(
        self,
        params: Iterable[Tensor] | Iterable[ParameterGroup],
        lr: float,
        momentum: float = 0.0,
        momentum2: float = 0.999,
        rms_decay: float = 0.99,
        delta: float = 1e-8,
        weight_decay: float = 0.0,
        regularization_type: str = "L2",
        clip_gradients: float = -1.0,
        iter_size: int = 1,
    ) -> None:
        defaults = {
            "lr": lr,
            "lr_mult": 1.0,
            "decay_mult": 1.0,
            "momentum": momentum,
            "momentum2": momentum2,
            "rms_decay": rms_decay,
            "delta": delta,
            "weight_decay": weight_decay,
            "regularization_type": regularization_type,
            "clip_gradients": clip_gradients,
            "iter_size": iter_size,
            "step": 0,
        }
        super().__init__(params, defaults)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        with torch.no_grad():
            self.clip()
            for group in self.param_groups:
                if weights := [p for p in group["params"] if p.requires_grad]:
                    group["step"] += 1
                    lists = [weights, self.regularized(group, weights)]
                    lists += (self.history(name, weights) for name in self.histories)
                    self.update(group, group["lr"] * group["lr_mult"], lists)
        return loss

    def clip(self) -> None:
        limit = self.defaults["clip_gradients"]
        weights = (p for group in self.param_groups for p in group["params"])
        if limit >= 0 and (grads := [p.grad for p in weights if p.grad is not None]):
            norm = torch.stack(torch._foreach_norm(grads)).norm()
            torch._foreach_mul_(grads, torch.where(norm > limit, limit / norm, 1.0))

    def regularized(self, group: ParameterGroup, weights: list[Tensor]) -> list[Tensor]:
        grads = [torch.zeros_like(p) if p.grad is None else p.grad for p in weights]
        if group["iter_size"] > 1:
            torch._foreach_div_(grads, group["iter_size"])
        if decay := group["weight_decay"] * group["decay_mult"]:
            l1 = group["regularization_type"] == "L1"
            pulls = torch._foreach_sign(weights) if l1 else weights
            torch._foreach_add_(grads, pulls, alpha=decay)
        return grads

    def history(self, name: str, weights: list[Tensor]) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = torch.zeros_like(weight)
        return [self.state[weight][name] for weight in weights]

    def update(self, group: ParameterGroup, rate: float, lists: TensorLists) -> None:
        """`lists` holds the weights, their gradients, and each of the histories."""
        raise NotImplementedError


def _average_squares(means: list[Tensor], values: list[Tensor], decay: float) -> None:
    torch._foreach_mul_(means, decay)
    torch._foreach_addcmul_(means, values, values, 1 - decay)


def _roots(squares: list[Tensor], delta: float) -> tuple[Tensor, ...]:
    roots = torch._foreach_sqrt(squares)
    torch._foreach_add_(roots, delta)
    return roots


class CaffeSGD(CaffeOptimizer):
    """The rate is inside the momentum, so a new rate takes hold gradually."""

    histories = ("velocity",)

    def update(self, group: ParameterGroup, rate: float, lists: TensorLists) -> None:
        weights, grads, velocity = lists
        torch._foreach_mul_(velocity, group["momentum"])
        torch._foreach_add_(velocity, grads, alpha=rate)
        torch._foreach_sub_(weights, velocity)


class CaffeNesterov(CaffeOptimizer):
    """Nesterov's momentum, with the rate inside it."""

    histories = ("velocity",)

    def update(self, group: ParameterGroup, rate: float, lists: TensorLists) -> None:
        weights, grads, velocity = lists
        torch._foreach_mul_(velocity, group["momentum"])
        torch._foreach_add_(velocity, grads, alpha=rate)
        torch._foreach_sub_(weights, velocity, alpha=group["momentum"])
        torch._foreach_sub_(weights, grads, alpha=rate)


class CaffeAdaGrad(CaffeOptimizer):
    """Divides by the root of all squared gradients so far, plus `delta`."""

    histories = ("squares",)

    def update(self, group: ParameterGroup, rate: float, lists: TensorLists) -> None:
        weights, grads, squares = lists
        torch._foreach_addcmul_(squares, grads, grads)
        torch._foreach_addcdiv_(weights, grads, _roots(squares, group["delta"]), -rate)


class CaffeRMSProp(CaffeOptimizer):
    """Divides by the root of the squared gradients' moving average, plus `delta`."""

    histories = ("squares",)

    def update(self, group: ParameterGroup, rate: float, lists: TensorLists) -> None:
        weights, grads, squares = lists
        _average_squares(squares, grads, group["rms_decay"])
        torch._foreach_addcdiv_(weights, grads, _roots(squares, group["delta"]), -rate)


class CaffeAdaDelta(CaffeOptimizer):
    """`momentum` is the decay of both averages, and the rate scales the result."""

    histories = ("squares", "moves")

    def update(self, group: ParameterGroup, rate: float, lists: TensorLists) -> None:
        weights, grads, squares, moves = lists
        _average_squares(squares, grads, group["momentum"])
        ratios = torch._foreach_add(moves, group["delta"])
        torch._foreach_div_(ratios, torch._foreach_add(squares, group["delta"]))
        torch._foreach_mul_(grads, torch._foreach_sqrt(ratios))
        _average_squares(moves, grads, group["momentum"])
        torch._foreach_sub_(weights, grads, alpha=rate)


class CaffeAdam(CaffeOptimizer):
    """Unlike torch's, it adds `delta` to the root before the bias is corrected."""

    histories = ("means", "squares")

    def update(self, group: ParameterGroup, rate: float, lists: TensorLists) -> None:
        weights, grads, means, squares = lists
        beta1, beta2, step = group["momentum"], group["momentum2"], group["step"]
        torch._foreach_lerp_(means, grads, 1 - beta1)
        _average_squares(squares, grads, beta2)
        rate *= math.sqrt(1 - beta2**step) / (1 - beta1**step)
        torch._foreach_addcdiv_(weights, means, _roots(squares, group["delta"]), -rate)


class CaffeLR(LRScheduler):
    """Caffe's `lr_policy`. Call `step` after each of the optimizer's."""

    def __init__(
        self,
        optimizer: Optimizer,
        lr_policy: str = "fixed",
        gamma: float = 0.0,
        power: float = 0.0,
        stepsize: int = 0,
        stepvalue: Sequence[int] = (),
        max_iter: int = 0,
    ) -> None:
        self.lr_policy, self.gamma, self.power = lr_policy, gamma, power
        self.stepsize, self.max_iter = stepsize, max_iter
        self.drops: list[int] = []
        for at in stepvalue:  # Caffe takes at most one step an iteration
            self.drops.append(max(at, self.drops[-1] + 1 if self.drops else 0))
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        return [rate * self.factor(self.last_epoch) for rate in self.base_lrs]

    def factor(self, iteration: int) -> float:
        """The rate at an iteration, as a share of the base rate."""
        match self.lr_policy:
            case "fixed":
                return 1.0
            case "step":
                return self.gamma ** (iteration // self.stepsize)
            case "multistep":
                return self.gamma ** sum(iteration >= at for at in self.drops)
            case "exp":
                return self.gamma**iteration
            case "inv":
                return math.pow(1 + self.gamma * iteration, -self.power)
            case "poly":
                return math.pow(max(0, 1 - iteration / self.max_iter), self.power)
            case "sigmoid":
                return (1 + math.tanh(self.gamma * (iteration - self.stepsize) / 2)) / 2
        raise ValueError(f"there is no lr_policy {self.lr_policy!r}")

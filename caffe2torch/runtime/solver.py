"""One iteration of Caffe's training loop."""

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler


def loss_terms(
    model: nn.Module, criterion: nn.Module, batch: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """The criterion's terms for one batch, which holds tensors by Caffe blob name."""
    parallel = isinstance(model, nn.parallel.DistributedDataParallel)
    net: Any = model.module if parallel else model
    scorer: Any = criterion
    wanted = [n for n in scorer.input_names if n not in net.output_names]
    wanted = list(dict.fromkeys([*net.input_names, *wanted]))
    if any(name not in batch for name in wanted):
        raise ValueError(f"a batch must hold {wanted}, not {list(batch)}")
    like = next(net.parameters(), batch[wanted[0]])
    blobs = {name: batch[name].to(like.device, like.dtype) for name in wanted}
    outputs = model(*(blobs[name] for name in net.input_names))
    blobs |= outputs if isinstance(outputs, dict) else {net.output_names[0]: outputs}
    terms = criterion(*(blobs[name] for name in scorer.input_names))
    return terms if isinstance(terms, dict) else {scorer.output_names[0]: terms}


class Solver:
    """Steps a model as Caffe's solver does. `terms` holds the last step's losses."""

    def __init__(
        self,
        model: nn.Module,
        criterion: nn.Module,
        optimizer: Optimizer,
        scheduler: LRScheduler,
    ) -> None:
        self.model, self.criterion = model, criterion
        self.optimizer, self.scheduler = optimizer, scheduler
        self.terms: dict[str, Tensor] = {}

    @property
    def iteration(self) -> int:
        """The number of updates so far."""
        return self.scheduler.last_epoch

    def step(self, batches: Iterable[Mapping[str, Tensor]]) -> float:
        """Draw `iter_size` batches, make one update, and return their mean loss."""
        iter_size, supply = self.optimizer.defaults.get("iter_size", 1), iter(batches)
        if not self.model.training:
            self.model.train()
        self.optimizer.zero_grad()
        self.terms = {}
        for left in reversed(range(iter_size)):
            if (batch := next(supply, None)) is None:
                raise ValueError(f"the batches ran out: a step draws {iter_size}")
            # Processes need to exchange their gradients only after the last pass.
            hold = getattr(self.model, "no_sync", nullcontext) if left else nullcontext
            with hold():
                terms = loss_terms(self.model, self.criterion, batch)
                if terms["total"].requires_grad:
                    terms["total"].backward()  # type: ignore[no-untyped-call]
            for name, term in terms.items():
                self.terms[name] = self.terms.get(name, 0) + term.detach() / iter_size
        self.optimizer.step()
        self.scheduler.step()
        return float(self.terms["total"])

    def state_dict(self) -> dict[str, Any]:
        """What resumes training, together with the model's own state dict."""
        return {
            "optimizer": self.optimizer.state_dict(),
            "scheduler": self.scheduler.state_dict(),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self.scheduler.load_state_dict(state["scheduler"])
        self.resume_at(self.iteration)

    def resume_at(self, iteration: int) -> None:
        """Set all that follows from the iteration: rates, and counts of steps."""
        self.scheduler.last_epoch = iteration
        rates = self.scheduler.get_lr()
        for group, rate in zip(self.optimizer.param_groups, rates, strict=True):
            group.update(lr=rate, step=iteration)
        batches = iteration * self.optimizer.defaults.get("iter_size", 1)
        for module in self.model.modules():
            if resume_after := getattr(module, "resume_after", None):
                resume_after(batches)

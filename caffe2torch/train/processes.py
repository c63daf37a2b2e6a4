"""The processes of one job: one, or those that `torchrun` started."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, distributed, nn

from caffe2torch.errors import ConversionError
from caffe2torch.runtime.labels import counted_labels
from caffe2torch.runtime.solver import Solver
from caffe2torch.structure.tree import Tree
from caffe2torch.training.added_losses import ignored_by


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the process that prints and writes."""
        return self.rank == 0

    def sum(self, tensor: Tensor) -> Tensor:
        total = tensor.to(self.device, copy=True)
        if self.count > 1:
            distributed.all_reduce(total)
        return total

    def any(self, flag: bool) -> bool:
        return flag if self.count == 1 else bool(self.sum(torch.tensor(int(flag))))

    def totals(self, terms: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Each term's sum over the processes, on the CPU."""
        flat = self.sum(
            torch.cat([term.reshape(-1).float() for term in terms.values()])
        )
        parts = torch.split(flat.cpu(), [term.numel() for term in terms.values()])
        return dict(zip(terms, parts, strict=True))

    def share(self, solver: Solver, criterion: Tree) -> None:
        """Make a step of all the processes equal one step on all their batches."""
        if self.count == 1:
            return
        solver.model = nn.parallel.DistributedDataParallel(
            solver.model, find_unused_parameters=True
        )
        for node in criterion.graph.nodes:
            divisor = node.arguments.get("normalization")
            if divisor in ("valid", "none"):
                hook = partial(self._over_all_batches, divisor, ignored_by(node))
                loss = solver.criterion.get_submodule(criterion.paths[node])
                loss.register_forward_hook(hook)

    def _over_all_batches(
        self,
        divisor: str,
        ignored: tuple[int, ...],
        _: nn.Module,
        inputs: tuple[Tensor, ...],
        loss: Tensor,
    ) -> Tensor:
        """Gradients are averaged, which is right only if all divide by one number."""
        if divisor == "none":
            return loss * self.count
        counted = counted_labels(inputs[1].long(), ignored).sum()
        return loss * (counted * self.count / self.sum(counted).clamp(min=1))


@contextmanager
def joined(device_name: str | None, gpu: int | None) -> Iterator[Processes]:
    """`gpu` is the one that the solver asks for; under torchrun each has its own."""
    count = int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1
    wants_cuda = gpu is not None and torch.cuda.is_available()
    name = device_name or ("cuda" if wants_cuda else "cpu")
    kind, _, index = name.partition(":")
    if kind == "cuda":
        own = os.environ.get("LOCAL_RANK", "0") if count > 1 else index or str(gpu or 0)
        if not own.isdecimal() or int(own) >= torch.cuda.device_count():
            raise ConversionError(
                f"There is no device cuda:{own}; torch sees {torch.cuda.device_count()}"
                " GPUs. Choose another with --device, such as cpu."
            )
        torch.cuda.set_device(name := f"cuda:{own}")
    elif name != "cpu":
        raise ConversionError(f"--device is cpu, cuda or cuda:N, not {name!r}.")
    if count == 1:
        yield Processes(torch.device(name))
        return
    distributed.init_process_group("nccl" if kind == "cuda" else "gloo")
    try:
        yield Processes(torch.device(name), distributed.get_rank(), count)
    finally:
        distributed.destroy_process_group()

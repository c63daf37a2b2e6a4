"""What makes several processes train as one."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from caffe2torch.commands.launch import Processes
from caffe2torch.compiler.objective.added_losses import ignored_by
from caffe2torch.compiler.structure.tree import Tree
from caffe2torch.runtime.layers.labels import counted_labels
from caffe2torch.runtime.solver import Solver


def totals(terms: Mapping[str, Tensor], processes: Processes) -> dict[str, Tensor]:
    """Each term's sum over the processes, on the CPU."""
    flat = processes.sum(torch.cat([x.reshape(-1).float() for x in terms.values()]))
    parts = torch.split(flat.cpu(), [term.numel() for term in terms.values()])
    return dict(zip(terms, parts, strict=True))


def share_steps(solver: Solver, criterion: Tree | None, processes: Processes) -> None:
    """Make a step of all the processes equal one step on all their batches."""
    if processes.count == 1:
        return
    solver.model = nn.parallel.DistributedDataParallel(
        solver.model, find_unused_parameters=True
    )
    if not criterion:
        return
    for node in criterion.graph.nodes:
        divisor = node.arguments.get("normalization")
        if divisor in ("valid", "none"):
            hook = partial(_over_all_batches, processes, divisor, ignored_by(node))
            loss = solver.criterion.get_submodule(criterion.paths[node])
            loss.register_forward_hook(hook)


def _over_all_batches(
    processes: Processes,
    divisor: str,
    ignored: tuple[int, ...],
    _: nn.Module,
    inputs: tuple[Tensor, ...],
    loss: Tensor,
) -> Tensor:
    """Gradients are averaged, which is right only if all divide by one number."""
    if divisor == "none":
        return loss * processes.count
    counted = counted_labels(inputs[1].long(), ignored).sum()
    return loss * (counted * processes.count / processes.sum(counted).clamp(min=1))

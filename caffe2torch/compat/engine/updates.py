"""The runtime's update rules and rate policies, applied to a running net's blobs."""

from collections.abc import Mapping

import torch
from torch import Tensor

from caffe2torch.compat.engine.blobs import Blob
from caffe2torch.compat.session import SESSION
from caffe2torch.compiler.emit.solver_file import optimizer_settings
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.files import SourceFile
from caffe2torch.formats.solverstate import SolverState, histories
from caffe2torch.net.solver import POLICIES, SolverSpec
from caffe2torch.runtime import optimizers


class Updates:
    def __init__(
        self, weights: Mapping[Blob, tuple[float, float]], spec: SolverSpec, rule: str
    ) -> None:
        self.blobs, self.rule = list(weights), rule
        # The optimizer knows each blob by a handle, which is lent its current tensor.
        self.handles = {
            blob: torch.empty(0, requires_grad=True)
            for blob, (lr_mult, _) in weights.items()
            if lr_mult
        }
        groups: dict[tuple[float, float], list[Tensor]] = {(1, 1): []}
        for blob, handle in self.handles.items():
            groups.setdefault(weights[blob], []).append(handle)
        self.optimizer: optimizers.CaffeOptimizer = getattr(optimizers, f"Caffe{rule}")(
            [
                {"params": members, "lr_mult": lr_mult, "decay_mult": decay_mult}
                for (lr_mult, decay_mult), members in groups.items()
            ],
            lr=spec.fields.base_lr,
            **optimizer_settings(spec, rule),
        )
        policy = spec.fields.lr_policy
        settings = spec.changed(POLICIES[policy])
        self.schedule = optimizers.CaffeLR(self.optimizer, policy, **settings)

    def rate(self, base: float, iteration: int) -> float:
        return base * self.schedule.factor(iteration)

    def drops(self, iteration: int) -> int:
        return sum(at < iteration for at in self.schedule.drops)

    def apply(self, rate: float, iteration: int) -> None:
        """As in Caffe, each `diff` is left holding the step that was subtracted."""
        device, state = SESSION.device, self.optimizer.state
        for blob, handle in self.handles.items():
            blob.values.before_change()
            handle.grad, handle.data = None, blob.values.tensor(device)
            handle.grad = blob.gradient.tensor(device)
            state[handle] = {k: x.to(device) for k, x in state[handle].items()}
        for group in self.optimizer.param_groups:
            group.update(lr=rate, step=iteration)
        is_plain = self.rule == "SGD"  # whose history is that step
        before = {x: x.detach().clone() for x in self.handles.values() if not is_plain}
        self.optimizer.step()
        for blob, handle in self.handles.items():
            assert handle.grad is not None
            now = handle.detach()
            taken = state[handle]["velocity"] if is_plain else before[handle].sub_(now)
            blob.gradient.set(handle.grad.copy_(taken))
            blob.values.set(now)

    def history(self) -> list[Array]:
        found = []
        for name in self.optimizer.histories:
            for blob in self.blobs:
                own = self.optimizer.state.get(self.handles.get(blob, Tensor()), {})
                found.append(own.get(name, torch.zeros(blob.shape)).cpu().numpy())
        return found

    def restore(self, state: SolverState, file: SourceFile) -> None:
        names, shapes = self.optimizer.histories, [blob.shape for blob in self.blobs]
        saved = histories(state, file, shapes, len(names))
        for name, arrays in zip(names, saved, strict=True):
            for blob, array in zip(self.blobs, arrays, strict=True):
                if blob in self.handles:
                    self.optimizer.state[self.handles[blob]][name] = torch.tensor(array)

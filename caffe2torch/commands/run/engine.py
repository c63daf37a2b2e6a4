"""Runs the model in batches, where that changes no result."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from caffe2torch.compiler.preprocessing.signature import Signature

Blobs = dict[str, Tensor]

MOST_BATCH = 32
# Pixels to a batch. On a CPU, only small inputs gain from company.
_ROOM = {"cpu": 150_000, "cuda": 2_000_000}


@dataclass
class Engine:
    model: nn.Module
    signature: Signature
    device: torch.device
    batch_size: int | None
    takes_batches: bool | None = None  # found out when it first matters

    def room_for(self, x: Tensor) -> int:
        """How many inputs of this size go into one batch."""
        fitting = _ROOM.get(self.device.type, _ROOM["cuda"]) // x[0, 0].numel()
        return self.batch_size or max(1, min(fitting, MOST_BATCH))

    def each(self, x: Tensor, *further: Tensor) -> Iterator[Blobs]:
        """For each sample, the outputs that it would have alone."""
        if further:
            yield from map(self._forward, *(one[:, None] for one in (x, *further)))
            return
        room = min(self.room_for(x), len(x))
        if room > 1 and self.takes_batches is None:
            self.takes_batches = self._keeps_samples_apart(x[:1])
        for batch in torch.split(x, room if self.takes_batches else 1):
            blobs = self._forward(batch)
            if len(batch) == 1:
                yield blobs
                continue
            for at in range(len(batch)):
                yield {name: blob[at : at + 1] for name, blob in blobs.items()}

    @torch.no_grad()
    def _forward(self, *batches: Tensor) -> Blobs:
        inputs = [batch.to(self.device) for batch in batches]
        result = self.model(*inputs * (len(self.signature.inputs) // len(inputs)))
        if isinstance(result, Tensor):
            return {next(iter(self.signature.outputs)): result}
        # An auxiliary head gives nothing under `eval()`.
        return {name: result[name] for name in self.signature.outputs if name in result}

    def _keeps_samples_apart(self, x: Tensor) -> bool:
        """Whether no module's result for a sample changes with another before it.

        Trying it also covers plug-ins and edited models. Every module is watched, since
        an argmax or a saturated output could hide a batch's statistics.
        """
        noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
        alone, _ = self._traced(x)
        try:
            together, blobs = self._traced(torch.cat([noise * (x.abs().max() + 1), x]))
        except (RuntimeError, ValueError, IndexError):  # the net fixes its batch size
            return False
        return (
            all(blob.shape[:1] == (2,) for blob in blobs.values())
            and alone.shape == together.shape
            and torch.allclose(alone, together, rtol=1e-4, atol=0)
        )

    def _traced(self, batch: Tensor) -> tuple[Tensor, Blobs]:
        """The mean magnitude of the last sample after each module, and the outputs."""
        marks = [torch.zeros((), device=self.device)]

        def mark(_: nn.Module, __: object, output: object) -> None:
            if isinstance(output, Tensor) and output.dim():
                marks.append(output[-1:].float().abs().mean())

        with ExitStack() as hooks:
            for module in self.model.modules():
                hooks.enter_context(module.register_forward_hook(mark))
            blobs = self._forward(batch)
        return torch.stack(marks), blobs

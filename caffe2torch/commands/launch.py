"""Where `run` and `train` work: on which device, and among which processes."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed

from caffe2torch.commands.devices import computing_on


@dataclass(frozen=True)
class Processes:
    """This process among those of one job: itself alone, or all of `torchrun`'s."""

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
        """Whether it is set in any process. Each waits here for all the others."""
        return flag if self.count == 1 else bool(self.sum(torch.tensor(int(flag))))


@contextmanager
def joined(name: str | None, gpu: int | None, in_step: bool) -> Iterator[Processes]:
    """Without a name, the device is that `gpu` if there is CUDA, or else the CPU.

    Processes `in_step` exchange tensors all along, so each needs a GPU of its own.
    Others meet only at the end, which some may reach long before the rest.
    """
    count = int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1
    wants_cuda = gpu is not None and torch.cuda.is_available()
    name = name or ("cuda" if wants_cuda else "cpu")
    if name == "cuda" or (name.startswith("cuda:") and in_step and count > 1):
        name = f"cuda:{os.environ.get('LOCAL_RANK', '0') if count > 1 else gpu or 0}"
    with computing_on(name) as device, ExitStack() as stack:
        if count > 1:
            if sys.platform == "linux" and os.environ.get("LOCAL_WORLD_SIZE") == str(
                count
            ):
                os.environ.setdefault(
                    "GLOO_SOCKET_IFNAME", "lo"
                )  # no other machine joins
            distributed.init_process_group(
                "nccl" if in_step and device.type == "cuda" else "gloo",
                timeout=None if in_step else timedelta(days=1),
            )
            stack.callback(distributed.destroy_process_group)
        yield Processes(device, distributed.get_rank() if count > 1 else 0, count)

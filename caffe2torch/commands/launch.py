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

    Processes `in_step` exchange tensors all along, so each takes a GPU of its own while
    there are enough. Others meet only at the end, which some reach much earlier.
    """
    count = int(os.environ.get("WORLD_SIZE", "1")) if "RANK" in os.environ else 1
    here = int(os.environ.get("LOCAL_WORLD_SIZE", "0"))  # those on this machine
    gpus = torch.cuda.device_count()
    name = name or ("cuda" if gpu is not None and torch.cuda.is_available() else "cpu")
    if count > 1 and (name == "cuda" or (name.startswith("cuda:") and in_step)):
        name = f"cuda:{int(os.environ.get('LOCAL_RANK', '0')) % max(gpus, 1)}"
    elif name == "cuda":  # a solver's device_id is about its author's machine
        name = f"cuda:{gpu if gpu in range(gpus) else 0}"
    with computing_on(name) as device, ExitStack() as stack:
        if count > 1:
            if sys.platform == "linux" and here == count:
                os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # no other joins
            # NCCL cannot put two processes on one GPU.
            apart = in_step and device.type == "cuda" and here <= gpus
            distributed.init_process_group(
                "nccl" if apart else "gloo",
                timeout=None if in_step else timedelta(days=1),
            )
            stack.callback(distributed.destroy_process_group)
        yield Processes(device, distributed.get_rank() if count > 1 else 0, count)

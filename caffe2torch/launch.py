"""Where `run` and `train` work: on which device, and among which processes."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed

from caffe2torch.errors import ConversionError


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
    device = _device(name)
    if count == 1:
        yield Processes(device)
        return
    if sys.platform == "linux" and os.environ.get("LOCAL_WORLD_SIZE") == str(count):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")  # no other machine joins
    distributed.init_process_group(
        "nccl" if in_step and device.type == "cuda" else "gloo",
        timeout=None if in_step else timedelta(days=1),
    )
    try:
        yield Processes(device, distributed.get_rank(), count)
    finally:
        distributed.destroy_process_group()


def _device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device(name)
    kind, _, index = name.partition(":")
    gpus = torch.cuda.device_count()
    if kind != "cuda" or not index.isdecimal() or int(index) >= gpus:
        raise ConversionError(
            f"There is no device {name!r}; torch sees {gpus} GPUs. Choose cpu, cuda or "
            "cuda:N with --device."
        )
    torch.backends.cudnn.allow_tf32 = False  # it would cost three digits
    torch.cuda.set_device(int(index))
    return torch.device(kind, int(index))

"""Modules for optimized models, which are for inference only."""

import math
import mmap
import sys
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.normalization import LRN
from caffe2torch.runtime.layers.precision import widened


class InferenceModel(nn.Module):
    """A model whose rewritten weights would not train as the original's do."""

    def train(self, mode: bool = True) -> "InferenceModel":
        if mode:
            raise RuntimeError(
                "This model is optimized for inference: its norms are folded into its "
                "weights. To train it, convert it again without --optimize."
            )
        return super().train(mode)


def is_plain_float(x: Tensor) -> bool:
    """Whether `x` is worked on in float32, on a CPU, by torch, with no gradient."""
    if torch.onnx.is_in_onnx_export():  # its runtimes have their own fast kernels
        return False
    autocast = torch.is_autocast_enabled("cpu")
    return x.is_cpu and x.dtype == torch.float32 and not (autocast or x.requires_grad)


def is_eager(x: Tensor) -> bool:
    """Whether the steps on `x` are run now, and not recorded."""
    jit: Any = torch.jit
    return not (torch.compiler.is_compiling() or jit.is_tracing()) and type(x) is Tensor


def new_map(x: Tensor, channels: int, height: int, width: int) -> Tensor:
    """An empty channels-last map for each sample of `x`.

    A large one asks for huge pages. Linux maps it afresh each time, and would otherwise
    take longer to hand it over than we take to fill it.
    """
    shape = (x.shape[0], height, width, channels)
    if sys.platform == "linux" and (size := math.prod(shape)) >= 2**23:
        with suppress(OSError):
            memory = mmap.mmap(-1, 4 * size, mmap.MAP_PRIVATE)
            memory.madvise(mmap.MADV_HUGEPAGE)
            flat = torch.frombuffer(memory, dtype=torch.float32)
            return flat.view(shape).permute(0, 3, 1, 2)
    return x.new_empty(shape).permute(0, 3, 1, 2)


class FastUpsample(nn.Module):
    """Bilinear resize with aligned corners: to `size`, or n to (n - 1) * zoom + 1."""

    def __init__(self, size: Any = None, zoom: int = 1) -> None:
        super().__init__()
        self.size, self.zoom = (size, size) if isinstance(size, int) else size, zoom

    def forward(self, x: Tensor) -> Tensor:
        size = self.size or [(n - 1) * self.zoom + 1 for n in x.shape[2:]]
        if not (is_plain_float(x) and is_eager(x)):
            return F.interpolate(x, size, mode="bilinear", align_corners=True)
        y = new_map(x, x.shape[1], *size)
        torch.ops.aten.upsample_bilinear2d.out(x, size, True, out=y)
        return y


class FastLRN(LRN):
    """The same values, from whole-tensor steps that suit channels-last memory."""

    def forward(self, x: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            return super().forward(x)
        dtype, reach = x.dtype, self.size // 2
        x = widened(x).permute(0, 2, 3, 1)
        first, *rest = F.pad(x * x, (reach, reach)).unfold(3, x.shape[3], 1).unbind(3)
        energy = sum(rest, first).mul(self.alpha / self.size).add_(self.k)
        return (x * energy.log_().mul_(-self.beta).exp_()).permute(0, 3, 1, 2).to(dtype)


class FastMish(nn.Module):
    """The same values from one exponential, where torch's CPU kernel takes three."""

    def forward(self, x: Tensor) -> Tensor:
        if not is_plain_float(x):
            return F.mish(x)
        x = x.clamp(min=-40)  # below, the result is under 1e-15 and slows what follows
        e = x.clamp(max=20).exp_()
        square = e.add(2).mul_(e)  # (1 + e)**2 - 1
        return square.div(square + 2).mul_(x)

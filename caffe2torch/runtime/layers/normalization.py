"""Normalisation. The batch norms name their state as `nn.BatchNorm2d` does."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.precision import widened


class FrozenStatsNorm(nn.Module):
    """Batch norm that always uses its stored statistics, under `train()` too."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(
        self, num_features: int, eps: float = 1e-5, affine: bool = True
    ) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(num_features)) if affine else None
        self.bias = nn.Parameter(torch.zeros(num_features)) if affine else None
        self.register_buffer("running_mean", torch.zeros(num_features))
        self.register_buffer("running_var", torch.ones(num_features))

    def forward(self, x: Tensor) -> Tensor:
        mean, variance = self.running_mean, self.running_var
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)


def by_batch_statistics(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    """Spelled out for the ONNX exporter, which would use the stored statistics."""
    dims = (0, *range(2, x.dim()))
    x = x - x.mean(dims, keepdim=True)
    zeros = x.new_zeros(x.shape[1])
    return F.batch_norm(x, zeros, x.square().mean(dims), weight, bias, eps=eps)


class BiasedBatchNorm(FrozenStatsNorm):
    """Batch norm as PSPNet trains it: the running variance is the biased one.

    With `always_batch`, it uses the batch's statistics under `eval()` too.
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        always_batch: bool = False,
    ) -> None:
        super().__init__(num_features, eps, affine)
        self.momentum, self.always_batch = momentum, always_batch

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training or self.always_batch):
            return super().forward(x)
        mean = torch.zeros_like(self.running_mean)
        variance = torch.zeros_like(self.running_var)
        weight, bias = self.weight, self.bias
        if torch.onnx.is_in_onnx_export():
            return by_batch_statistics(x, weight, bias, self.eps)
        if x.numel() > x.shape[1]:
            # With a momentum of 1, mean and variance receive the batch's own.
            y = F.batch_norm(x, mean, variance, weight, bias, True, 1.0, self.eps)
        else:
            # Torch refuses one value a channel. That value is its own mean.
            y = F.batch_norm(x - x, mean, variance, weight, bias, eps=self.eps)
            mean = x.detach().flatten().to(mean)
        if self.training:
            self.track(mean, variance, x.numel() // x.shape[1])
        return y

    def track(self, mean: Tensor, unbiased_variance: Tensor, count: int) -> None:
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(unbiased_variance * (1 - 1 / count), self.momentum)


class SummingBatchNorm(BiasedBatchNorm):
    """Batch norm as stock Caffe trains it: decaying sums over a decaying count."""

    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float = 0.001,
        affine: bool = True,
        always_batch: bool = False,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine, always_batch)
        self.register_buffer("num_batches_tracked", torch.zeros(()))

    def track(self, mean: Tensor, unbiased_variance: Tensor, count: int) -> None:
        share = 1 / self.num_batches_tracked.mul_(1 - self.momentum).add_(1)
        self.running_mean.lerp_(mean, share)
        self.running_var.lerp_(unbiased_variance, share)


class PooledBatchNorm(nn.BatchNorm2d):
    """`nn.BatchNorm2d` on a 1x1 map, which cannot train on a single image."""

    def __init__(
        self,
        num_features: int,
        layer: str,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
    ) -> None:
        super().__init__(num_features, eps, momentum, affine)
        self.layer = layer

    def _check_input_dim(self, x: Tensor) -> None:
        if self.training and x.numel() == x.shape[1]:
            raise ValueError(
                f"The batch norm '{self.layer}' sees one value a channel, so train() "
                "needs a batch of 2 or more. Use one, or keep this layer in eval()."
            )


class MeanVarianceNorm(nn.Module):
    """Centres each channel or whole sample, and divides by its deviation plus `eps`."""

    def __init__(
        self, across_channels: bool = False, variance: bool = True, eps: float = 1e-9
    ) -> None:
        super().__init__()
        self.dims = (1, 2, 3) if across_channels else (2, 3)
        self.variance, self.eps = variance, eps

    def forward(self, x: Tensor) -> Tensor:
        std, mean = torch.std_mean(widened(x), self.dims, correction=0, keepdim=True)
        return ((x - mean) / (std + self.eps) if self.variance else x - mean).to(
            x.dtype
        )


class LRN(nn.Module):
    """`nn.LocalResponseNorm`, but right in half precision too."""

    def __init__(
        self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
    ) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, x: Tensor) -> Tensor:
        # ONNX has this very layer, though runtimes take only such settings.
        usual = x.dim() == 4 and self.size % 2 and min(self.alpha, self.beta) > 0
        if usual and torch.onnx.is_in_onnx_export():
            floats = {"alpha": self.alpha, "beta": self.beta, "bias": self.k}
            given = {"size": self.size} | {k: float(v) for k, v in floats.items()}
            return torch.onnx.ops.symbolic(
                "LRN", [x], dict(given), dtype=x.dtype, shape=x.shape
            )
        y = F.local_response_norm(widened(x), self.size, self.alpha, self.beta, self.k)
        return y.to(x.dtype)


class SpatialLRN(nn.Module):
    """Local response normalisation over a square within each channel."""

    def __init__(self, size: int, alpha: float = 1.0, beta: float = 0.75) -> None:
        super().__init__()
        self.size, self.alpha, self.beta = size, alpha, beta

    def forward(self, x: Tensor) -> Tensor:
        energy = F.avg_pool2d(widened(x).square(), self.size, 1, self.size // 2)
        return (x * (1 + self.alpha * energy).pow(-self.beta)).to(x.dtype)

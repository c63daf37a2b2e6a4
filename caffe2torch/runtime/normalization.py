"""Normalisation. The batch norms name their state as `nn.BatchNorm2d` does."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.linear import align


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


class FrozenBatchNorm(FrozenStatsNorm):
    """Its weight and bias do not learn either."""

    def __init__(self, num_features: int, eps: float = 1e-5) -> None:
        super().__init__(num_features, eps)
        self.requires_grad_(False)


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


class AdaptingBatchNorm(SummingBatchNorm):
    """Keeps its mean, but under `train()` takes the batch's spread about that mean."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training or self.always_batch):
            return super().forward(x)
        mean = self.running_mean.clone()
        rows = x.detach().transpose(0, 1).flatten(1)
        variance, count = (rows - mean[:, None]).square().mean(dim=1), rows.shape[1]
        if self.training:
            self.track(mean, variance * (count / max(count - 1, 1)), count)
        return F.batch_norm(x, mean, variance, self.weight, self.bias, eps=self.eps)


class RestartingBatchNorm(BiasedBatchNorm):
    """Batch norm as NVCaffe trains it: its first two batches replace the statistics."""

    copies_left = 2

    def track(self, mean: Tensor, unbiased_variance: Tensor, count: int) -> None:
        share = 1.0 if self.copies_left else self.momentum
        self.copies_left = max(self.copies_left - 1, 0)
        self.running_mean.lerp_(mean, share)
        self.running_var.lerp_(unbiased_variance * (1 - 1 / count), share)


class BatchStatsNorm(nn.Module):
    """Batch norm that stores no statistics: it uses the batch's, under `eval()` too.

    Given (channels, height, width), it treats each position as a feature of its own.
    """

    def __init__(self, num_features: int | tuple[int, ...], eps: float = 1e-9) -> None:
        super().__init__()
        self.eps = eps
        self.weight = nn.Parameter(torch.ones(num_features))
        self.bias = nn.Parameter(torch.zeros(num_features))

    def forward(self, x: Tensor) -> Tensor:
        if x.numel() == self.weight.numel():
            # Torch refuses one value a feature. Two copies have the same statistics.
            return self.forward(torch.cat([x, x]))[:1]
        features = x if self.weight.dim() == 1 else x.reshape(len(x), -1, 1, 1)
        # Torch scales before it subtracts the mean, which with so small an `eps`
        # would lose the digits of a feature that hardly varies.
        features = features - features.detach().mean((0, 2, 3), keepdim=True)
        weight, bias = self.weight.flatten(), self.bias.flatten()
        y = F.batch_norm(features, None, None, weight, bias, True, eps=self.eps)
        return y if self.weight.dim() == 1 else y.reshape(x.shape)


class MeanVarianceNorm(nn.Module):
    """Centres each channel or whole sample, and divides by its deviation plus `eps`."""

    def __init__(
        self, across_channels: bool = False, variance: bool = True, eps: float = 1e-9
    ) -> None:
        super().__init__()
        self.dims = (1, 2, 3) if across_channels else (2, 3)
        self.variance, self.eps = variance, eps

    def forward(self, x: Tensor) -> Tensor:
        std, mean = torch.std_mean(x, self.dims, correction=0, keepdim=True)
        return (x - mean) / (std + self.eps) if self.variance else x - mean


class L2Norm(nn.Module):
    """Scales each sample, or each pixel of it, to a learned length.

    Caffe's backward pass applies the weight last, where the derivative has it first.
    The two part once the channels' weights differ, and this follows Caffe.
    """

    def __init__(
        self, channels: int = 1, across_spatial: bool = False, eps: float = 1e-10
    ) -> None:
        super().__init__()
        self.across_spatial, self.eps = across_spatial, eps
        self.weight = nn.Parameter(torch.ones(channels))

    def forward(self, x: Tensor) -> Tensor:
        weight = align(self.weight, x, 1)
        if not x.requires_grad:
            return self.unit(x) * weight
        # Each difference is zero, and only carries a gradient.
        unit = self.unit(x.detach() + weight.detach() * (x - x.detach()))
        return unit.detach() * weight + (unit - unit.detach())

    def unit(self, x: Tensor) -> Tensor:
        dims = tuple(range(1, x.dim())) if self.across_spatial else 1
        return x * torch.rsqrt(x.square().sum(dims, keepdim=True) + self.eps)


def pixel_lengths(x: Tensor, order: int) -> Tensor:
    """The L1 or L2 norm over the channels, kept away from zero."""
    if order == 1:
        return x.abs().sum(dim=1, keepdim=True) + 1e-6
    return torch.sqrt(x.square().sum(dim=1, keepdim=True) + 1e-6)


class UnitLength(nn.Module):
    """Divides each pixel by its L1 or L2 norm."""

    def __init__(self, order: int = 2) -> None:
        super().__init__()
        self.order = order

    def forward(self, x: Tensor) -> Tensor:
        return x / pixel_lengths(x, self.order)


class SpatialLRN(nn.Module):
    """Local response normalisation over a square within each channel."""

    def __init__(self, size: int, alpha: float = 1.0, beta: float = 0.75) -> None:
        super().__init__()
        self.size, self.alpha, self.beta = size, alpha, beta

    def forward(self, x: Tensor) -> Tensor:
        energy = F.avg_pool2d(x * x, self.size, stride=1, padding=self.size // 2)
        return x * (1 + self.alpha * energy).pow(-self.beta)

"""The forks whose BN saves an inverse deviation."""

from torch import Tensor

from caffe2torch.runtime.layers.normalization import BiasedBatchNorm


class InverseStdBatchNorm(BiasedBatchNorm):
    """Batch norm that averages 1 / deviation over the batches, not the variance."""

    def track(self, mean: Tensor, unbiased_variance: Tensor, count: int) -> None:
        old = (self.running_var + self.eps).rsqrt()
        new = (unbiased_variance * (1 - 1 / count) + self.eps).rsqrt()
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.copy_(old.lerp(new, self.momentum).pow(-2) - self.eps)

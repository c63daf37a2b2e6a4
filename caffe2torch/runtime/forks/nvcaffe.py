"""NVIDIA's Caffe."""

from torch import Tensor

from caffe2torch.runtime.layers.normalization import BiasedBatchNorm


class RestartingBatchNorm(BiasedBatchNorm):
    """Batch norm as NVCaffe trains it: its first two batches replace the statistics."""

    copies_left = 2

    def resume_after(self, batches: int) -> None:
        """For a run that goes on from saved statistics."""
        self.copies_left = max(2 - batches, 0)

    def track(self, mean: Tensor, unbiased_variance: Tensor, count: int) -> None:
        share = 1.0 if self.copies_left else self.momentum
        self.copies_left = max(self.copies_left - 1, 0)
        self.running_mean.lerp_(mean, share)
        self.running_var.lerp_(unbiased_variance * (1 - 1 / count), share)

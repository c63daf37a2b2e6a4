"""IDN, for super-resolution."""

from torch import Tensor, nn

from caffe2torch.runtime.layers.distance_losses import row_differences


class AbsoluteLoss(nn.Module):
    """The sum of absolute differences, divided by the batch size."""

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return row_differences(a, b).abs().sum() / a.shape[0]

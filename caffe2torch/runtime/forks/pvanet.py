"""PVANet."""

from torch import Tensor

from caffe2torch.runtime.forks.faster_rcnn import Proposal


class PVANetProposal(Proposal):
    """Has a scale for each axis, and gives small boxes a score of 0 but keeps them."""

    def sift(
        self, boxes: Tensor, scores: Tensor, im_info: Tensor
    ) -> tuple[Tensor, Tensor]:
        return boxes, scores * self.is_large(boxes, im_info[[3, 2]])

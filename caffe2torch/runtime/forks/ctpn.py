"""CTPN."""

import torch
from torch import Tensor, nn

from caffe2torch.runtime.layers.boxes import tile_boxes
from caffe2torch.runtime.layers.precision import widened


class SequenceLSTM(nn.LSTM):
    """Takes time x batch x features, and returns only the outputs. It has one bias."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__(in_features, out_features)
        nn.init.zeros_(self.get_parameter("bias_hh_l0")).requires_grad_(False)

    def train(self, mode: bool = True) -> "SequenceLSTM":
        """Both modes compute the same, but cuDNN has no backward under `eval()`."""
        return super().train(True)

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(x.flatten(2))[0]


class TextProposal(nn.Module):
    """A box 16 pixels wide for each cell and anchor, unsorted: K x 4, and K x 1 scores.

    It takes one image, whose height and width `im_info` starts with.
    """

    def __init__(self, stride: float) -> None:
        super().__init__()
        self.stride = stride
        halves = [h // 2 for h in (11, 16, 23, 33, 48, 68, 97, 139, 198, 283)]
        self.anchors = [(0, int(7.5 - h), 15, int(7.5 + h)) for h in halves]

    @torch.no_grad()
    def forward(
        self, scores: Tensor, deltas: Tensor, im_info: Tensor
    ) -> tuple[Tensor, Tensor]:
        if scores.shape[0] != 1:
            raise ValueError(f"Proposals take one image at a time, not {len(scores)}.")
        deltas, im_info = widened(deltas), widened(im_info.flatten())
        anchors = deltas.new_tensor(self.anchors)
        anchors = tile_boxes(anchors, deltas.shape[2:], (self.stride, self.stride))
        left, top, right, bottom = anchors.unbind(1)
        shift, growth = deltas[0].permute(1, 2, 0).reshape(-1, 2).unbind(1)
        height = bottom - top + 1
        centre, half = (top + bottom) / 2 + shift * height, growth.exp() * height / 2
        boxes = torch.stack([left, centre - half, right, centre + half], 1)
        boxes = torch.minimum(boxes, im_info[[1, 0, 1, 0]] - 1)
        text = scores[0, len(self.anchors) :].permute(1, 2, 0).reshape(-1, 1)
        return boxes.clamp(min=0).to(scores.dtype), text

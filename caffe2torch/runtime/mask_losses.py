"""The IoU and edge losses, as layers over a net's logits and its mask."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.losses import edge_loss, edges_from_mask, iou_loss


class MaskIoULoss(nn.Module):
    """`iou_loss` on the foreground, or on every class if there are more than two."""

    def __init__(self, softmax: bool = True, ignore_index: int | None = None) -> None:
        super().__init__()
        self.softmax, self.ignore_index = softmax, ignore_index

    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        return iou_loss(*self.maps(logits, mask))

    def maps(self, logits: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Probabilities and their targets, both 0 where the mask is ignored."""
        target = mask = mask.reshape(len(logits), -1, *logits.shape[2:])
        if self.softmax:
            first = int(logits.shape[1] == 2)
            classes = torch.arange(first, logits.shape[1], device=logits.device)
            found = logits.softmax(1)[:, first:]
            target = (mask.long() == classes[:, None, None]).to(found.dtype)
        else:
            found = logits.sigmoid()
        if self.ignore_index is None:
            return found, target
        return found * (mask != self.ignore_index), target * (mask != self.ignore_index)


class MaskEdgeLoss(MaskIoULoss):
    """The mean `edge_loss` of the prediction's outline against the mask's."""

    def forward(self, logits: Tensor, mask: Tensor) -> Tensor:
        found, target = self.maps(logits, mask)
        padded = F.pad(found, (1, 1, 1, 1), mode="replicate")
        vertical = padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
        horizontal = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]
        outline = torch.maximum(vertical.abs(), horizontal.abs()).float()
        # Squeezed away from 0 and 1, where the logit is infinite.
        outline = torch.logit(outline * 0.998 + 0.001)
        return edge_loss(outline, edges_from_mask(target), "mean")

"""TextBoxes."""

import torch
from torch import Tensor, nn


class ClipDetections(nn.Module):
    """Clips the corners to the image. Without any detection, there is one row of -1."""

    def forward(self, detections: Tensor) -> Tensor:
        rows = detections[0, 0]
        found = rows[:, 1] >= 0
        rows = torch.cat([rows[:, :3], rows[:, 3:].clamp(0, 1)], 1)[found]
        return torch.cat([rows, rows.new_full((1, 7), -1)[~found.any()[None]]])[
            None, None
        ]

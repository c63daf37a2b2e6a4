"""CF-Caffe, of RADF, DSC and SAC-Net."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.labels import counted_labels
from caffe2torch.runtime.losses import as_float_pair, reduce_costs, with_gradient_of


class Sweeps(nn.Module):
    """Carries `h = activate(weight * h + x)` across a map: left, up, right and down.

    `pace` multiplies the gradient of what the layer learns.
    """

    def __init__(self, channels: int, pace: float = 0.0) -> None:
        super().__init__()
        self.weight, self.pace = nn.Parameter(torch.ones(4, channels)), pace

    def learned(self) -> tuple[Tensor, Tensor | None]:
        """The weight, and the slope below zero if there is one."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        weight, slope = self.learned()
        tops: list[Tensor] = []
        for carry, axis in zip(weight[..., None], (3, 2, 3, 2), strict=True):
            # Each step takes a whole column or row, which lies in one piece of memory.
            lines = x.movedim(axis, 0).contiguous()
            swept = self.sweep(lines, carry, slope, backward=len(tops) < 2)
            tops.append(swept.movedim(0, axis).contiguous())
        return tops[0], tops[1], tops[2], tops[3]

    def sweep(
        self, x: Tensor, carry: Tensor, slope: Tensor | None, backward: bool
    ) -> Tensor:
        """One direction, along the first axis."""
        h = x.new_zeros(x.shape[1:])
        exporting = getattr(torch.compiler, "is_exporting", bool)()  # not in torch 2.5
        if exporting and not torch.compiler.is_dynamo_compiling():
            # One loop operator keeps the graph small, and the map's size free.
            learned = [carry] if slope is None else [carry, slope]
            if torch.onnx.is_in_onnx_export():  # where its gradient fails at free sizes
                x, *learned = (part.detach() for part in (x, *learned))
            x = x.flip(0) if backward else x
            x = torch.ops.higher_order.scan(self.scanned, [h], [x], tuple(learned))[1]
            return x.flip(0) if backward else x
        lines = list(x.unbind())
        for at in range(len(lines))[:: -1 if backward else 1]:
            lines[at] = h = self.step(h, lines[at], carry, slope)
        return torch.stack(lines)

    @staticmethod
    def step(
        h: Tensor, x: Tensor, carry: Tensor, slope: Tensor | None = None
    ) -> Tensor:
        h = x.addcmul(carry, h)
        return h.relu() if slope is None else F.prelu(h, slope)

    def scanned(self, *arguments: Tensor) -> list[Tensor]:
        """The next state and the line, which may not share memory."""
        h = self.step(*arguments)
        return [h, h.clone()]


class IRNN(Sweeps):
    """Sweeps with a ReLU."""

    def learned(self) -> tuple[Tensor, None]:
        return with_gradient_of(self.weight, self.pace * self.weight), None


class RAT(Sweeps):
    """Sweeps with a PReLU. Only weight decay changes their weight."""

    def __init__(self, channels: int, pace: float = 1.0) -> None:
        super().__init__(channels, pace)
        self.slope = nn.Parameter(torch.full([channels], 0.1))

    def learned(self) -> tuple[Tensor, Tensor]:
        weight = with_gradient_of(self.weight, 0 * self.weight)
        return weight, with_gradient_of(self.slope, self.pace * self.slope)


class ErrorWeightedLoss(nn.Module):
    """DSC's cross-entropy. A class weighs the other's share plus its own error rate.

    As in Caffe, the batch's last image sets the weights, and the gradient has none.
    """

    def __init__(
        self, ignore: tuple[int, ...] = (), normalization: str = "batch_size"
    ) -> None:
        super().__init__()
        self.ignore, self.normalization = ignore, normalization

    def forward(self, logits: Tensor, target: Tensor) -> Tensor:
        batch = logits.shape[0]
        x, target = as_float_pair(logits.reshape(batch, -1), target.reshape(batch, -1))
        costs = F.binary_cross_entropy_with_logits(x, target, reduction="none")
        positive = target > 0.5
        members = torch.stack([positive[-1], ~positive[-1]])
        sizes = members.sum(1).to(x.dtype)
        found = (members & ((x[-1] > 0.5) == positive[-1])).sum(1)
        weights = 2 - sizes / sizes.sum() - found / sizes.clamp(min=1)
        weighted = costs * torch.where(positive, weights[0], weights[1])
        counted = counted_labels(target.long(), self.ignore)
        costs = with_gradient_of(weighted, costs)
        return reduce_costs(costs, counted, self.normalization)

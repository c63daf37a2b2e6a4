"""SphereFace."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class MarginLinear(nn.Module):
    """SphereFace's logits, in which the true class's angle counts `margin` times.

    Also returns lambda, the plain logit's share in that class. It falls with each call.
    """

    iteration: Tensor

    def __init__(
        self,
        in_features: int,
        out_features: int,
        margin: int = 1,
        base: float = 1.0,
        gamma: float = 0.0,
        power: float = 1.0,
        lambda_min: float = 0.0,
        iteration: int = 0,
    ) -> None:
        super().__init__()
        self.margin, self.lambda_min = margin, lambda_min
        self.base, self.gamma, self.power = base, gamma, power
        self.weight = nn.Parameter(torch.randn(out_features, in_features))
        self.register_buffer("iteration", torch.tensor([iteration]), persistent=False)

    def forward(self, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        self.iteration += 1
        share = self.base * (1 + self.gamma * self.iteration.float()) ** -self.power
        share = share.clamp(min=self.lambda_min).to(x.dtype)
        # As in Caffe, the stored rows are rescaled, and no gradient goes through that.
        self.weight.data.copy_(F.normalize(self.weight.detach()))
        logits = F.linear(x, self.weight)

        labels = labels.long().reshape(*x.shape[:-1], 1)
        plain, length = logits.gather(-1, labels), x.norm(dim=-1, keepdim=True)
        cosine = plain / length
        # cos(margin * angle) as a polynomial, since acos has no gradient at 1.
        before, multiple = torch.ones_like(cosine), cosine
        for _ in range(self.margin - 1):
            before, multiple = multiple, 2 * cosine * multiple - before
        angle = cosine.detach().clamp(-1, 1).acos()
        turns = (self.margin * angle / math.pi).floor()
        psi = (1 - 2 * (turns % 2)) * multiple - 2 * turns
        target = (length * psi + share * plain) / (1 + share)
        return logits.scatter(-1, labels, target), share

"""What fine-tuning minimises, where no solver file names a net with losses."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from caffe2torch.runtime.layers.sigmoid_losses import SigmoidLoss
from caffe2torch.runtime.losses import SoftmaxLoss
from caffe2torch.runtime.mask_losses import MaskEdgeLoss, MaskIoULoss

IMAGE, MASK = "image", "mask"
IGNORED = -1


class Logits(nn.Module):
    """A model's maps as logits, at the size of its input. It relies on no name inside
    the model, since that may have been edited.
    """

    input_names = (IMAGE,)

    def __init__(
        self,
        model: nn.Module,
        inputs: int,
        is_probability: Mapping[str, bool],
        held: Sequence[nn.Module],
    ) -> None:
        super().__init__()
        self.held = list(held)  # the norms that keep their statistics
        self.model, self.inputs, self.is_probability = model, inputs, is_probability
        self.output_names = tuple(f"logits {name}" for name in is_probability)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        before: dict[Tensor, Tensor] = {}

        def note(module: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
            if isinstance(module, nn.Sigmoid) == (output.shape[1:2] == (1,)):
                before[output] = inputs[0]

        for norm in self.held:
            norm.eval()
        with ExitStack() as hooks:
            for module in self.model.modules():
                if isinstance(module, nn.Sigmoid | nn.Softmax):
                    hooks.enter_context(module.register_forward_hook(note))
            result = self.model(*[image] * self.inputs)
        found = {}
        for key, name in zip(self.output_names, self.is_probability, strict=True):
            x = result if isinstance(result, Tensor) else result[name]
            if self.is_probability[name]:
                x = before[x] if x in before else _logits_of(x)
            if x.shape[2:] != image.shape[2:]:
                x = F.interpolate(x, image.shape[2:], mode="bilinear")
            found[key] = x
        return found


def _logits_of(p: Tensor) -> Tensor:
    """Squeezed away from 0 and 1, since clamping would cut the gradient off."""
    p = p * (1 - 2e-6) + 1e-6
    return p[:, -1:].logit() if p.shape[1] <= 2 else p.log()


class MaskCriterion(nn.Module):
    """Each loss is the mean over the `main` maps. Side maps get the cross-entropy."""

    output_names = ("total",)

    def __init__(
        self, names: Sequence[str], main: int, weights: Mapping[str, float]
    ) -> None:
        super().__init__()
        self.input_names, self.main, self.weights = (MASK, *names), main, weights

    def forward(self, mask: Tensor, *logits: Tensor) -> dict[str, Tensor]:
        terms = {}
        for name in self.weights:
            maps = logits[self.main :] if name == "side" else logits[: self.main]
            costs = [_loss(name, x.shape[1] > 1)(x, mask) for x in maps]
            terms[name] = torch.stack(costs).mean()
        total = torch.stack([self.weights[name] * x for name, x in terms.items()]).sum()
        return {**{f"{name}_loss": x for name, x in terms.items()}, "total": total}


def _loss(name: str, softmax: bool) -> nn.Module:
    if name in ("iou", "edge"):
        return (MaskIoULoss if name == "iou" else MaskEdgeLoss)(softmax, IGNORED)
    return SoftmaxLoss(IGNORED) if softmax else SigmoidLoss((IGNORED,), "valid")

"""What a model and its criterion need at phase train."""

import inspect
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn


def freeze(model: nn.Module, *patterns: str) -> None:
    """Caffe's `lr_mult: 0`, for the parameters whose names match."""
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if any(fnmatchcase(name, pattern) for pattern in patterns):
            parameter.requires_grad_(False)


class BlobModule(nn.Module):
    """Also takes its inputs by Caffe's blob names, and skips blobs it does not need."""

    input_names: tuple[str, ...]

    def __call__(self, /, *inputs: Tensor, **blobs: Tensor) -> Any:
        arguments = inspect.signature(self.forward).parameters
        spelled = dict(zip(self.input_names, arguments, strict=False))
        named = {
            name: blobs[name] for name in arguments if name in blobs.keys() - spelled
        }
        named |= {spelled[name]: blobs[name] for name in blobs.keys() & spelled}
        return super().__call__(*inputs, **named)

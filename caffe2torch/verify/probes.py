"""Hooks that see each layer's value inside a running model."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn


def attach(
    model: nn.Module, probe: Sequence[Any], see: Callable[[Tensor], None]
) -> None:
    """Call `see` at one of the manifest's probes, before any in-place change."""
    path, side, position = probe
    module = model.get_submodule(path)

    def hook(_: nn.Module, inputs: Any, output: Any = None) -> None:
        values = inputs if side == "input" else output
        values = list(values.values()) if isinstance(values, dict) else values
        see(values if isinstance(values, Tensor) else values[position])

    if side == "input":
        module.register_forward_pre_hook(hook)
    else:
        module.register_forward_hook(hook)

"""Blobs that several layers share."""

from collections.abc import Callable
from functools import cache
from typing import Any

from torch import Tensor, nn


def share_tensor(module: nn.Module, key: str, owner: nn.Module, owner_key: str) -> None:
    """Make an entry of one module's state dict the very tensor of another's."""
    path, _, name = key.rpartition(".")
    owner_path, _, owner_name = owner_key.rpartition(".")
    tensor = getattr(owner.get_submodule(owner_path), owner_name)
    setattr(module.get_submodule(path), name, tensor)


def share(module: nn.Module, owner: nn.Module, *endings: str) -> None:
    """Give `module` the tensors of `owner`: all, or those whose keys end so."""
    for key in owner.state_dict():
        if not endings or key.endswith(endings):
            share_tensor(module, key, owner, key)


class SharedStatisticsModel(nn.Module):
    """Keeps shared buffers one, where `to()` would give each layer its own copy."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Any:
        return super()._apply(cache(fn), recurse)  # type: ignore[no-untyped-call]

"""Blobs that several layers share."""

from torch import nn


def share(model: nn.Module, key: str, owner_key: str) -> None:
    """Make two state-dict keys one tensor."""
    path, _, name = key.rpartition(".")
    owner_path, _, owner_name = owner_key.rpartition(".")
    tensor = getattr(model.get_submodule(owner_path), owner_name)
    setattr(model.get_submodule(path), name, tensor)

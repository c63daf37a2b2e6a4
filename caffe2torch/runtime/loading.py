"""Weights for a model that its owner has changed."""

import warnings

from safetensors.torch import load_file
from torch import nn


def load_fitting(model: nn.Module, path: str) -> None:
    """Load the tensors whose key and shape fit the model, and name the others."""
    saved, own = load_file(path), model.state_dict(keep_vars=True)
    fits = {k: x for k, x in saved.items() if k in own and own[k].shape == x.shape}
    model.load_state_dict(fits, strict=False)
    loaded = {id(own[key]) for key in fits}  # a shared tensor is saved only once
    left = [key for key, x in own.items() if id(x) not in loaded and x.dim()]
    if left or len(fits) < len(saved):
        unused = sorted(saved.keys() - fits.keys())
        warnings.warn(f"Not loaded: {left}. Saved, but unused: {unused}.", stacklevel=3)

"""Runs emitted source in this process, so that `load` and `convert` cannot differ."""

import hashlib
import linecache
import sys
from types import ModuleType

import torch
from torch import nn

from caffe2torch.emit.model_file import model_source
from caffe2torch.emit.weights_file import state_arrays
from caffe2torch.pipeline import Conversion


def execute(source: str, filename: str | None = None) -> ModuleType:
    """Import source text. It is registered, so that pickle and `inspect` find it."""
    digest = hashlib.sha256(f"{filename}{source}".encode(errors="replace")).hexdigest()
    name = f"caffe2torch_emitted_{digest[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = filename = filename or f"{name}.py"
        linecache.cache[filename] = (
            len(source),
            None,
            source.splitlines(True),
            filename,
        )
        try:
            exec(compile(source, filename, "exec"), module.__dict__)  # noqa: S102
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def instantiate(conversion: Conversion) -> nn.Module:
    tree = conversion.tree
    state = {key: torch.tensor(array) for key, array in state_arrays(tree).items()}
    state.update((key, state[first]) for key, first in tree.shared.items())
    model: nn.Module = getattr(execute(model_source(conversion)), tree.root.name)()
    model.load_state_dict(state)
    return model.train(conversion.options.phase == "train")

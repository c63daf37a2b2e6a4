"""Runs emitted source in this process, so that `load` and `convert` cannot differ."""

import hashlib
import linecache
import sys
from types import ModuleType

import torch
from torch import nn

from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.emit.losses_file import losses_source
from caffe2torch.compiler.emit.model_file import model_source
from caffe2torch.compiler.emit.solver_file import solver_source
from caffe2torch.compiler.emit.weights_file import state_arrays
from caffe2torch.errors import ConversionError
from caffe2torch.net.solver import SolverSpec
from caffe2torch.runtime.solver import Solver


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


def instantiate_criterion(conversion: Conversion) -> nn.Module:
    criterion: nn.Module = execute(losses_source(conversion)).Criterion()
    return criterion


def instantiate_solver(conversion: Conversion, spec: SolverSpec) -> Solver:
    make_solver = execute(solver_source(conversion, spec)).make_solver
    model, criterion = instantiate(conversion), instantiate_criterion(conversion)
    try:
        solver: Solver = make_solver(model, criterion)
    except ValueError as error:
        raise ConversionError(f"{conversion.net.file}: {error}.") from None
    return solver

"""The public functions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.emit.output import write_conversion
from caffe2torch.compiler.lowering.plugins import registry_with
from caffe2torch.compiler.pipeline import prepare, prepare_training
from caffe2torch.errors import ConversionError
from caffe2torch.formats.files import AnyPath, Readable, as_path
from caffe2torch.net.solver import in_state, read_solver
from caffe2torch.options import Options

if TYPE_CHECKING:
    from torch import nn

    from caffe2torch.runtime.solver import Solver


def convert(
    prototxt: Readable,
    weights: Readable | None,
    out_dir: AnyPath,
    *,
    force: bool = False,
    solver: AnyPath | None = None,
    **options: Any,
) -> Path:
    """Write a stand-alone PyTorch model into `out_dir`, and return that folder.

    `options` are those of `caffe2torch.options.Options`: phase, outputs, input_shapes,
    dialect, init_missing and so on. `force` also replaces files that were edited.
    `solver` is a solver.prototxt to write as `solver.py`, with phase="train".

    Raises:
        ConversionError: With the cause and the remedy. Nothing has been written.
    """
    write_model(prototxt, weights, Path(out_dir), force, solver, **options)
    return Path(out_dir)


def write_model(
    prototxt: Readable,
    weights: Readable | None,
    folder: Path,
    force: bool,
    solver: AnyPath | None,
    **options: Any,
) -> Conversion:
    """`convert`, for callers that go on to describe what was converted."""
    chosen = Options.for_solver(**options) if solver else Options(**options)
    if spec := read_solver(solver, chosen.defines) if solver else None:
        chosen = in_state(chosen, spec.fields.train_state)
    conversion = prepare(as_path(prototxt, "net"), _weights(weights), chosen)
    write_conversion(conversion, folder, force, spec)
    return conversion


def load(
    prototxt: Readable, weights: Readable | None = None, **options: Any
) -> "nn.Module":
    """The model that `convert` would write, with its weights, without writing files.

    Each file is a path, bytes or an open file.
    """
    conversion = prepare(
        as_path(prototxt, "net"), _weights(weights), _for_tensors(Options(**options))
    )
    from caffe2torch.model.loading import instantiate

    return instantiate(conversion)


def load_solver(
    solver_prototxt: Readable, weights: Readable | None = None, **options: Any
) -> "Solver":
    """The solver that `convert` would write, over the net that the file names.

    `step(batches)` makes one update. The result also has the `model`, `criterion`,
    `optimizer` and `scheduler`. Without weights, the net starts from its fillers.
    """
    chosen = _for_tensors(Options.for_solver(**options))
    spec = read_solver(as_path(solver_prototxt, "solver"), chosen.defines)
    registry = registry_with(chosen.plugins)
    net = spec.train_net().read(chosen, registry.traits)
    start = _weights(weights) or spec.weights()
    conversion = prepare_training(net, start, chosen, registry)
    from caffe2torch.model.loading import instantiate_solver

    return instantiate_solver(conversion, spec)


def _weights(given: Readable | None) -> AnyPath | None:
    return None if given is None else as_path(given, "weights")


def _for_tensors(chosen: Options) -> Options:
    if chosen.image_flags:
        raise ConversionError(
            f"The model takes prepared tensors, so {chosen.image_flags[0]} would do "
            "nothing here. Give it to `convert`, which writes preprocess.py."
        )
    return chosen

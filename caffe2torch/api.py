"""The public functions."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from caffe2torch.emit.output import write_conversion
from caffe2torch.errors import ConversionError
from caffe2torch.options import Options
from caffe2torch.pipeline import prepare, prepare_training
from caffe2torch.reader.files import AnyPath
from caffe2torch.training.solver_spec import read_solver, with_solver

if TYPE_CHECKING:
    from torch import nn

    from caffe2torch.runtime.solver import Solver


def convert(
    prototxt: AnyPath,
    weights: AnyPath | None,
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
    spec, chosen = with_solver(solver, Options(**options))
    write_conversion(prepare(prototxt, weights, chosen), Path(out_dir), force, spec)
    return Path(out_dir)


def load(
    prototxt: AnyPath, weights: AnyPath | None = None, **options: Any
) -> "nn.Module":
    """The model that `convert` would write, with its weights, without writing files."""
    conversion = prepare(prototxt, weights, _for_tensors(options))
    from caffe2torch.loading import instantiate  # torch is slow to import

    return instantiate(conversion)


def load_solver(
    solver_prototxt: AnyPath, weights: AnyPath | None = None, **options: Any
) -> "Solver":
    """The solver that `convert` would write, over the net that the file names.

    `step(batches)` makes one update. The result also has the `model`, `criterion`,
    `optimizer` and `scheduler`. Without weights, the net starts from its fillers.
    """
    spec = read_solver(solver_prototxt)
    chosen = _for_tensors({"phase": "train", **options})
    net = spec.train_net().read(chosen)
    conversion = prepare_training(net, weights or spec.weights(), chosen)
    from caffe2torch.loading import instantiate_solver

    return instantiate_solver(conversion, spec)


def _for_tensors(options: dict[str, Any]) -> Options:
    chosen = Options(**options)
    if chosen.picture_flags:
        raise ConversionError(
            f"The model takes prepared tensors, so {chosen.picture_flags[0]} would do "
            "nothing here. Give it to `convert`, which writes preprocess.py."
        )
    return chosen

"""Snapshots: a folder each, which appears whole or not at all."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, load_model, save
from torch import Tensor, nn

from caffe2torch.compiler.emit.model_file import model_source
from caffe2torch.compiler.pipeline import Conversion
from caffe2torch.errors import ConversionError, printable
from caffe2torch.formats.manifest import WEIGHTS_FILE
from caffe2torch.formats.writing import whole
from caffe2torch.model.to_caffe import write_caffemodel
from caffe2torch.net.solver import SolverSpec
from caffe2torch.options import Options
from caffe2torch.runtime.solver import Solver

FORMAT = 1
STATE_FILE = "state.json"
HISTORY_FILE = "solver.safetensors"
CAFFEMODEL_FILE = "weights.caffemodel"


@dataclass(frozen=True)
class Snapshot:
    path: Path
    iteration: int
    seed: int
    options: dict[str, Any]

    @property
    def caffemodel(self) -> Path | None:
        path = self.path / CAFFEMODEL_FILE
        return path if path.exists() else None


def fixed_options(spec: SolverSpec, options: Options) -> dict[str, Any]:
    """What a run cannot change when it resumes."""
    fixed = ("aux_from", "aux_weight", "trainable_norm", "losses")
    return {"type": spec.rule, **{name: options.record()[name] for name in fixed}}


def latest_snapshot(folder: Path) -> Path | None:
    found = [p for p in folder.glob("iter_*") if re.fullmatch(r"iter_[0-9]+", p.name)]
    return max(found, key=lambda path: int(path.name[5:]), default=None)


def read_snapshot(path: Path, expected: dict[str, Any]) -> Snapshot:
    try:
        state = json.loads((path / STATE_FILE).read_bytes())
        if state["format"] != FORMAT:
            raise ValueError(f"its format is {state['format']!r}, not {FORMAT}")
        iteration, seed = (abs(int(state[name])) for name in ("iteration", "seed"))
        snapshot = Snapshot(path, iteration, seed, dict(state["recipe"]))
    except (OSError, ValueError, LookupError, TypeError, OverflowError) as error:
        raise _unusable(path, error) from None
    for name, value in expected.items():
        if snapshot.options.get(name) != value:
            raise ConversionError(
                f"{printable(path)} was trained with {name} "
                f"{snapshot.options.get(name)!r}, not {value!r}. Repeat that run's "
                f"options, or start a new one with its {CAFFEMODEL_FILE} as --weights."
            )
    return snapshot


def restore(snapshot: Snapshot, model: nn.Module, solver: Solver) -> None:
    """As in Caffe, the learning rates follow the solver file as it is now."""
    try:
        load_model(model, str(snapshot.path / WEIGHTS_FILE))
        saved = load_file(snapshot.path / HISTORY_FILE)
        for key, history in _histories(model, solver).items():
            history.copy_(saved[key].view_as(history))
    except (OSError, SafetensorError, RuntimeError, KeyError) as error:
        raise _unusable(snapshot.path, error) from None
    solver.resume_at(snapshot.iteration)


def write_snapshot(
    snapshot: Snapshot, conversion: Conversion, model: nn.Module, solver: Solver
) -> None:
    state = model.state_dict()
    weights = {key: state[key].cpu().contiguous() for key in conversion.tree.weights}
    histories = {k: h.cpu().contiguous() for k, h in _histories(model, solver).items()}
    if not all(
        torch.isfinite(t).all() for t in (*weights.values(), *histories.values())
    ):
        raise FloatingPointError("the weights are not finite")
    record = {
        "format": FORMAT,
        "iteration": snapshot.iteration,
        "seed": snapshot.seed,
        "recipe": snapshot.options,
    }
    with whole(snapshot.path) as staged:
        staged.mkdir()
        (staged / WEIGHTS_FILE).write_bytes(save(weights))
        (staged / HISTORY_FILE).write_bytes(save(histories))
        (staged / "model.py").write_bytes(model_source(conversion).encode())
        (staged / STATE_FILE).write_text(json.dumps(record, indent=1) + "\n")
        arrays = {key: tensor.numpy() for key, tensor in weights.items()}
        if all(w.inverse or w.is_buffer for w in conversion.tree.weights.values()):
            write_caffemodel(conversion, arrays, staged / CAFFEMODEL_FILE)
        for path in staged.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())


def _histories(model: nn.Module, solver: Solver) -> dict[str, Tensor]:
    optimizer: Any = solver.optimizer
    return {
        f"{key}/{name}": optimizer.history(name, [parameter])[0]
        for key, parameter in model.named_parameters()
        if parameter.requires_grad
        for name in optimizer.histories
    }


def _unusable(path: Path, error: Exception) -> ConversionError:
    cause = " ".join(str(error).split())[:200]
    return ConversionError(
        f"{printable(path)} is not a snapshot of this net: {cause}. Give --snapshot a "
        "whole iter_N folder that `train` wrote."
    )

"""Snapshots: each is a converted folder, with the solver's state beside the model."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from caffe2torch.compiler.emit.folder import check_folder, write_folder
from caffe2torch.compiler.folders import CAFFEMODEL_FILE
from caffe2torch.errors import ConversionError
from caffe2torch.formats.manifest import WEIGHTS_FILE, Manifest
from caffe2torch.runtime.solver import Solver

FORMAT = 1
STATE_FILE = "state.json"
HISTORY_FILE = "solver.safetensors"
BEST = "best"
COMMAND = "train"

State = Mapping[str, Tensor]
# Writes all of a converted folder but its weights file, and returns its manifest.
WriteModel = Callable[[Path, State], Manifest]


@dataclass(frozen=True)
class Snapshot:
    path: Path
    iteration: int
    seed: int
    options: dict[str, Any]
    scores: Mapping[str, float] | None = None  # of its test, if it is the best
    histories: Mapping[str, State] | None = None  # by key, if it is Caffe's solverstate

    @property
    def caffemodel(self) -> Path | None:
        path = self.path / CAFFEMODEL_FILE
        return path if path.exists() else None


def snapshots_in(folder: Path) -> dict[int, Path]:
    """By iteration."""
    found = {n: p for n, p in _numbered(folder).items() if (p / STATE_FILE).exists()}
    with suppress(ConversionError):
        if (best := read_snapshot(folder / BEST, {})).iteration:
            found.setdefault(best.iteration, best.path)
    return found


def _numbered(folder: Path) -> dict[int, Path]:
    found = (p for p in folder.glob("iter_*") if re.fullmatch(r"iter_[0-9]+", p.name))
    return {int(path.name[5:]): path for path in found}


def check_room(folder: Path, iterations: range, force: bool) -> None:
    """Refuse now, and not after hours, to replace a file of the user's."""
    later = [path for n, path in _numbered(folder).items() if n in iterations]
    names = [WEIGHTS_FILE, CAFFEMODEL_FILE, HISTORY_FILE, STATE_FILE]
    names += ["model.py", "losses.py", "preprocess.py", "net.prototxt"]
    for path in (*later, folder / BEST):
        check_folder(path, names, force, COMMAND)


def read_snapshot(path: Path, expected: dict[str, Any]) -> Snapshot:
    try:
        state = json.loads((path / STATE_FILE).read_bytes())
        if state["format"] != FORMAT:
            raise ValueError(f"its format is {state['format']!r}, not {FORMAT}")
        iteration, seed = (abs(int(state[name])) for name in ("iteration", "seed"))
        scores = {k: float(x) for k, x in dict(state.get("scores") or {}).items()}
        snapshot = Snapshot(path, iteration, seed, dict(state["recipe"]), scores)
    except (OSError, ValueError, LookupError, TypeError, OverflowError) as error:
        raise _unusable(path, error) from None
    for name, value in expected.items():
        if snapshot.options.get(name) != value:
            raise ConversionError(
                f"{path} was trained with {name} {snapshot.options.get(name)!r}, not "
                f"{value!r}. Repeat that run's options, or start a new run from it."
            )
    return snapshot


def restore(snapshot: Snapshot, model: nn.Module, solver: Solver) -> None:
    """As in Caffe, the learning rates follow the job as it is now.

    A model that was converted from the snapshot's caffemodel may have other keys.
    """
    state = model.state_dict(keep_vars=True)
    if (given := snapshot.histories) is not None:  # the model has its weights already
        _set_histories(
            solver, {t: given.get(k, {}) for k, t in reversed(state.items())}
        )
        solver.resume_at(snapshot.iteration)
        return
    try:
        weights = load_file(snapshot.path / WEIGHTS_FILE)
        keys = _saved_keys(state, weights, by_value=snapshot.caffemodel is not None)
        with torch.no_grad():
            for tensor, key in keys.items():
                tensor.copy_(weights[key].view_as(tensor))
        histories: dict[str, dict[str, Tensor]] = {}
        for entry, history in load_file(snapshot.path / HISTORY_FILE).items():
            key, _, name = entry.rpartition("/")
            key = key if key in weights else keys[state[key]]  # a shared weight's
            histories.setdefault(key, {})[name] = history
        _set_histories(solver, {t: histories.get(key, {}) for t, key in keys.items()})
    except (OSError, SafetensorError, RuntimeError, KeyError) as error:
        raise _unusable(snapshot.path, error) from None
    solver.resume_at(snapshot.iteration)


def _saved_keys(state: State, saved: State, by_value: bool) -> dict[Tensor, str]:
    """Each tensor's key in the file.

    Weights that are equal after training had equal gradients, so either history does.
    """
    keys = {tensor: key for key, tensor in state.items() if key in saved}
    if by_value:
        found = {_fingerprint(tensor): key for key, tensor in saved.items()}
        for tensor in set(state.values()):
            same = tensor in keys and _are_close(tensor, saved[keys[tensor]])
            if not same and (key := found.get(_fingerprint(tensor))):
                keys[tensor] = key
            elif not same:
                keys.pop(tensor, None)
    for key, tensor in state.items():
        # Caffe stores some statistics as sums, which come back rounded.
        if tensor not in keys and (tensor.requires_grad or not by_value):
            raise KeyError(key)
    return keys


def _fingerprint(tensor: Tensor) -> object:
    values = tensor.detach().cpu().contiguous().numpy()
    return values.shape, hashlib.sha256(values.tobytes()).digest()


def _are_close(tensor: Tensor, saved: Tensor) -> bool:
    return tensor.shape == saved.shape and saved.allclose(tensor.cpu(), 1e-6, 0)


def _set_histories(solver: Solver, histories: Mapping[Tensor, State]) -> None:
    record = solver.optimizer.state_dict()
    learned = (p for group in solver.optimizer.param_groups for p in group["params"])
    record["state"] = {  # two weights may have been given the same history
        at: {name: history.clone() for name, history in histories[weight].items()}
        for at, weight in enumerate(learned)
    }
    solver.optimizer.load_state_dict(record)


def write_snapshot(
    snapshot: Snapshot,
    model: nn.Module,
    solver: Solver,
    write_model: WriteModel,
    force: bool = False,
) -> None:
    state = model.state_dict(keep_vars=True)
    keys = {tensor: key for key, tensor in reversed(state.items())}
    histories = {
        f"{keys[weight]}/{name}": history
        for weight, own in solver.optimizer.state.items()
        for name, history in own.items()
    }
    if not all(t.isfinite().all() for t in (*keys, *histories.values())):
        raise FloatingPointError("the weights are not finite")
    record = {
        "format": FORMAT,
        "iteration": snapshot.iteration,
        "seed": snapshot.seed,
        "recipe": snapshot.options,
        **({"scores": snapshot.scores} if snapshot.scores else {}),
    }

    def fill(staged: Path) -> Manifest:
        manifest = write_model(staged, state)
        write_state(state, staged / WEIGHTS_FILE)
        write_state(histories, staged / HISTORY_FILE)
        (staged / STATE_FILE).write_text(json.dumps(record, indent=1) + "\n")
        for path in staged.iterdir():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        return {**manifest, "initialized": [], "files": {}}

    write_folder(snapshot.path, fill, force, COMMAND)


def write_state(state: State, path: Path) -> None:
    """A shared tensor is written once, under its first key."""
    keys = {tensor: key for key, tensor in reversed(list(state.items()))}
    path.write_bytes(save({k: t.detach().cpu().contiguous() for t, k in keys.items()}))


def _unusable(path: Path, error: Exception) -> ConversionError:
    cause = " ".join(str(error).split())[:200]
    cause = f"it has no weights for {cause}" if type(error) is KeyError else cause
    return ConversionError(
        f"{path} is not a snapshot of this net: {cause}. Give --snapshot a whole "
        "folder that `train` wrote, or with a solver file a solverstate."
    )

"""pycaffe's solvers: Caffe's loop, around the update rules that `train` uses."""

import os
import time
from collections import deque
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import Any

import numpy as np

from caffe2torch.compat.caffe.net import Net
from caffe2torch.compat.caffe.opening import existing, session_options
from caffe2torch.compat.caffe.process import log, set_random_seed
from caffe2torch.compat.engine.updates import Updates
from caffe2torch.compiler.lowering.plugins import registry_with
from caffe2torch.compiler.lowering.sources import Sources
from caffe2torch.formats.arrays import Array
from caffe2torch.formats.files import AnyPath, locate, open_file
from caffe2torch.formats.solverstate import (
    SolverState,
    learned_net,
    read_solverstate,
    write_solverstate,
)
from caffe2torch.formats.writing import whole
from caffe2torch.net.solver import NetSource, read_solver
from caffe2torch.net.weights import SavedWeights

_MOST_LOGGED = 1000  # values of one output


class Solver:
    """As in Caffe, a subclass keeps its update rule whatever the file's `type`."""

    rule: str | None = None

    def __init__(self, path: AnyPath) -> None:
        self._spec = spec = read_solver(existing(path))
        p = spec.fields
        if p.random_seed >= 0:
            set_random_seed(p.random_seed)
        self.net = self._net(spec.train_net(), "train")
        self._tests = [(self._net(x, "test"), count) for x, count in spec.test_nets()]
        self.test_nets = [net for net, _ in self._tests]
        names = ("base_lr", "max_iter", "display", "layer_wise_reduce")
        self.param = SimpleNamespace(**{name: getattr(p, name) for name in names})
        self.iter = 0
        self._callbacks: list[tuple[Callable[[], Any], Callable[[], Any]]] = []
        self._losses: deque[float] = deque(maxlen=p.average_loss)
        self._last_display = self.iter, time.perf_counter()
        if p.snapshot:  # rather than after hours of training
            self._check_snapshot_folder()

    @cached_property
    def _updates(self) -> Updates:
        """Made late, since a caffemodel can show that a layer has other blobs."""
        rule = self.rule or self._spec.rule
        return Updates(self.net._engine.multipliers(), self._spec, rule)

    @property
    def lr(self) -> float:
        return self._updates.rate(self.param.base_lr, self.iter)

    def add_callback(
        self, on_start: Callable[[], Any], on_gradients_ready: Callable[[], Any]
    ) -> None:
        self._callbacks.append((on_start, on_gradients_ready))

    def share_weights(self, net: Net) -> None:
        net.share_with(self.net)

    def step(self, count: int) -> None:
        p, last = self._spec.fields, len(self.net.layers) - 1
        self._losses.clear()
        for _ in range(count):
            self.net.clear_param_diffs()
            if self._is_due(p.test_interval) and (self.iter or p.test_initialization):
                self._test()
            for on_start, _ready in self._callbacks:
                on_start()
            losses = []
            for _pass in range(p.iter_size):
                losses.append(self.net._forward(0, last))
                self.net._backward(last, 0)
            self._losses.append(fmean(losses))
            if self._is_due(p.display):
                self._display()
            for _start, on_gradients_ready in self._callbacks:
                on_gradients_ready()
            self.apply_update()
            if self._is_due(p.snapshot):
                self.snapshot()

    def apply_update(self) -> None:
        if self._is_due(self._spec.fields.display):
            log(f"Iteration {self.iter}, lr = {self.lr:g}")
        self._updates.apply(self.lr, self.iter)
        self.iter += 1

    def solve(self, resume_file: AnyPath | None = None) -> None:
        p = self._spec.fields
        log(f"Solving {self.net._engine.sources.net.name}")
        if p.snapshot_after_train:
            self._check_snapshot_folder()
        if resume_file:
            self.restore(resume_file)
        self.step(p.max_iter - self.iter)
        if p.snapshot_after_train and not self._is_due(p.snapshot):
            self.snapshot()
        if self._is_due(p.display):
            self._losses.append(self.net._forward(0, len(self.net.layers) - 1))
            log(f"Iteration {self.iter}, loss = {fmean(self._losses):g}")
        if self._is_due(p.test_interval):
            self._test()
        log("Optimization Done.")

    def snapshot(self) -> None:
        hdf5 = self._spec.fields.snapshot_format == "HDF5"
        stem, end = f"{self._prefix}_iter_{self.iter}", ".h5" * hdf5
        model = f"{stem}.caffemodel{end}"
        log(f"Snapshotting to {model}")
        (self.net.save_hdf5 if hdf5 else self.net.save)(model)
        state = SolverState(self.iter, model, self._updates.history())
        with whole(Path(f"{stem}.solverstate{end}")) as staged:
            write_solverstate(state, self._updates.drops(self.iter), staged, hdf5)

    def restore(self, path: AnyPath) -> None:
        file = open_file(existing(path))
        state = read_solverstate(file)
        self.net.copy_from(learned_net(state, file))
        vars(self).pop("_updates", None)
        self._updates.restore(state, file)
        self.iter = state.iteration

    @property
    def _prefix(self) -> str:
        """Without one, or with a folder, snapshots take the solver file's name."""
        prefix, path = self._spec.fields.snapshot_prefix, self._spec.file.path
        if not prefix:
            return str(path.with_suffix(""))
        return os.path.join(prefix, path.stem) if os.path.isdir(prefix) else prefix

    def _check_snapshot_folder(self) -> None:
        folder = os.path.dirname(self._prefix) or "."
        if not os.access(folder, os.W_OK):
            cause = f"cannot write into {folder}. Make that folder, or name another."
            raise self._spec.error("snapshot_prefix", cause)

    def _net(self, source: NetSource, phase: str) -> Net:
        options = session_options(phase)
        registry = registry_with(options.plugins)
        read = source.read(options, registry.traits, _from_here_first)
        net = Net._of(Sources(read, SavedWeights(read, None), options, registry))
        for paths in self._spec.fields.weights:
            for path in paths.split(","):
                net.copy_from(
                    _from_here_first(path.strip(), self._spec.file.path.parent)
                )
        return net

    def _is_due(self, interval: int) -> bool:
        return bool(interval) and self.iter % interval == 0

    def _display(self) -> None:
        (before, then), now = self._last_display, time.perf_counter()
        self._last_display, count = (self.iter, now), self.iter - before
        pace = f"{count / (now - then):g} iter/s, {now - then:g}s/{count} iters"
        log(f"Iteration {self.iter} ({pace}), loss = {fmean(self._losses):g}")
        _log_outputs("Train", self.net, _outputs(self.net))

    def _test(self) -> None:
        for number, (net, count) in enumerate(self._tests):
            log(f"Iteration {self.iter}, Testing net (#{number})")
            net.share_with(self.net)
            totals: dict[str, Any] = {}
            for _ in range(count):
                net._forward(0, len(net.layers) - 1)
                for name, values in _outputs(net).items():
                    totals[name] = totals.get(name, 0) + values
            _log_outputs("Test", net, {k: x / count for k, x in totals.items()})


def _from_here_first(path: str, folder: Path) -> Path:
    """Caffe looks only from the working directory."""
    return Path(path) if os.path.exists(path) else locate(path, folder)


def _outputs(net: Net) -> dict[str, Array]:
    blobs = (net.blobs[name] for name in net.outputs)
    values = (np.ravel(blob.values.peek())[:_MOST_LOGGED] for blob in blobs)
    return dict(zip(net.outputs, values, strict=True))


def _log_outputs(title: str, net: Net, outputs: dict[str, Array]) -> None:
    pairs = ((name, value) for name, values in outputs.items() for value in values)
    for number, (name, value) in enumerate(pairs):
        weight = net.blob_loss_weights[name]
        share = f" (* {weight:g} = {weight * value:g} loss)" if weight else ""
        log(f"    {title} net output #{number}: {name} = {value:g}{share}")


def get_solver(path: AnyPath) -> Solver:
    rule = read_solver(existing(path)).rule
    kinds: list[type[Solver]] = [SGDSolver, *SGDSolver.__subclasses__()]
    return next(kind for kind in kinds if kind.rule == rule)(path)


class SGDSolver(Solver):
    rule = "SGD"


class NesterovSolver(SGDSolver):
    rule = "Nesterov"


class AdaGradSolver(SGDSolver):
    rule = "AdaGrad"


class RMSPropSolver(SGDSolver):
    rule = "RMSProp"


class AdaDeltaSolver(SGDSolver):
    rule = "AdaDelta"


class AdamSolver(SGDSolver):
    rule = "Adam"

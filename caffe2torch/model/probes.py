"""Hooks that read and replace each layer's value inside a running model."""

import copy
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from caffe2torch.net.layer import Blob


class Probe(NamedTuple):
    path: str  # of a module; "" is the model itself
    side: str  # "input" or "output"
    position: int


class Stop(NamedTuple):
    """A blob where it is made, or where the model returns it."""

    blob: Blob
    returned: bool = False


# Returns the tensor with which the model is to go on.
See = Callable[[Stop, Tensor], Tensor]


class Crash(Exception):
    """The model itself raised an error, inside the module at `path`."""

    def __init__(self, error: Exception, path: str) -> None:
        super().__init__(f"{type(error).__name__}: {error}")
        self.path = path


def run(
    model: nn.Module,
    stops: Mapping[Stop, Sequence[Probe]],
    inputs: Sequence[Tensor],
    see: See,
) -> None:
    """Run a copy of the model, and call `see` at each stop's first probe to be reached.

    The copy keeps running statistics and recurrent state from outliving the run.
    """
    model = copy.deepcopy(model, {id(p): p for p in model.parameters()})
    reached: set[Stop] = set()
    own_errors: list[Exception] = []

    def visit(stop: Stop, value: Any, shared: bool) -> Any:
        if stop in reached or not isinstance(value, Tensor):
            return value
        reached.add(stop)
        try:
            new = see(stop, value)
        except Exception as error:
            own_errors.append(error)
            raise
        # A module's argument may have other readers, which hooks cannot reach.
        if shared and value._base is None and new.shape == value.shape:
            return value.copy_(new)
        return new

    def hook(wanted: list[tuple[Stop, int]], _: Any, *sides: Any) -> Any:
        held = sides[-1]
        values = list(held.values()) if isinstance(held, dict) else held
        several = isinstance(values, tuple | list)
        values = list(values) if several else [values]
        for stop, at in wanted:
            if at < len(values):
                values[at] = visit(stop, values[at], shared=len(sides) == 1)
        if isinstance(held, dict):
            return dict(zip(held, values, strict=True))
        return tuple(values) if several else values[0]

    places = defaultdict(list)
    for stop, probes in stops.items():
        for path, side, position in probes:
            places[path, side].append((stop, position))
    for (path, side), wanted in places.items():
        module = model.get_submodule(path)
        if side == "input":
            module.register_forward_pre_hook(partial(hook, wanted))
        else:
            module.register_forward_hook(partial(hook, wanted))
    try:
        with torch.no_grad():
            model(*(x.clone() for x in inputs))
    except Exception as error:
        if error in own_errors:
            raise
        raise Crash(error, _innermost(model, error)) from error


def _innermost(model: nn.Module, error: Exception) -> str:
    paths = {id(module): path for path, module in model.named_modules()}
    frames = traceback.walk_tb(error.__traceback__)
    owners = [id(frame.f_locals.get("self")) for frame, _ in frames]
    return next((paths[owner] for owner in reversed(owners) if owner in paths), "")


class _Abandoned(BaseException):
    pass


class PausedRun:
    """A run that waits at each stop, so that two runs can be compared as they go.

    Holding one run's blobs until the next would take gigabytes. The thread serves as
    a coroutine: it and its caller never compute at the same time.
    """

    def __init__(self, run: Callable[[See], None]) -> None:
        self._orders: SimpleQueue[bool] = SimpleQueue()
        self._stops: SimpleQueue[Stop | None] = SimpleQueue()
        self._ended = False
        self.value = Tensor()  # at the current stop; assign to replace it
        self._thread = threading.Thread(target=self._work, args=[run], daemon=True)
        self._thread.start()

    def advance(self, stop: Stop) -> Tensor | None:
        """The value at a stop, or None if the run ends or crashes before it."""
        while not self._ended:
            self._orders.put(True)
            reached = self._stops.get()
            self._ended = reached is None
            if reached == stop:
                return self.value
        return None

    def close(self) -> None:
        self._orders.put(False)
        self._thread.join()

    def _work(self, run: Callable[[See], None]) -> None:
        try:
            with suppress(_Abandoned, Crash):
                self._wait()
                run(self._pause)
        finally:
            self._stops.put(None)

    def _pause(self, stop: Stop, value: Tensor) -> Tensor:
        self.value = value
        self._stops.put(stop)
        self._wait()
        return self.value

    def _wait(self) -> None:
        if not self._orders.get():
            raise _Abandoned

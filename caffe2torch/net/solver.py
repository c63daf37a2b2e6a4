"""A solver.prototxt, checked as Caffe checks it."""

import math
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from caffe2torch.errors import ConversionError, did_you_mean, if_misspelt, printable
from caffe2torch.formats.files import AnyPath, SourceFile, locate, open_file
from caffe2torch.formats.message import Message
from caffe2torch.formats.prototxt import read_prototxt
from caffe2torch.formats.templates import Defines
from caffe2torch.net.net import Net, build_net, read_net
from caffe2torch.net.traits import TraitsTable
from caffe2torch.options import Options

# The fields that each update rule and each policy reads.
RULES = {
    "SGD": ("momentum",),
    "Nesterov": ("momentum",),
    "AdaGrad": ("delta",),
    "RMSProp": ("rms_decay", "delta"),
    "AdaDelta": ("momentum", "delta"),
    "Adam": ("momentum", "momentum2", "delta"),
}
POLICIES = {
    "fixed": (),
    "step": ("gamma", "stepsize"),
    "multistep": ("gamma", "stepvalue"),
    "exp": ("gamma",),
    "inv": ("gamma", "power"),
    "poly": ("power", "max_iter"),
    "sigmoid": ("gamma", "stepsize"),
}
_TRAIN_NETS = ("net", "net_param", "train_net", "train_net_param")
_LEAST = {"iter_size": 1, "average_loss": 1, "test_iter": 0} | dict.fromkeys(
    ("base_lr", "max_iter", "test_interval", "snapshot", "display", "delta"), 0
)

Locate = Callable[[str, Path], Path]


@dataclass(frozen=True)
class NetSource:
    """A net that a solver names or holds, with the state to build it in."""

    solver: SourceFile
    definition: str | Message
    state: Message

    def read(self, options: Options, table: TraitsTable, find: Locate = locate) -> Net:
        file, root = self.solver, self.definition
        if isinstance(root, str):
            path = find(root, file.path.parent)
            if not os.path.exists(path):
                raise ConversionError(
                    f"{file} names the net {printable(path)}, which is neither beside "
                    "it nor in this folder. Correct the path, or map it with --path."
                )
            return read_net(open_file(path), in_state(options, self.state), table)
        return build_net(root, file, in_state(options, self.state), table)


@dataclass(frozen=True)
class SolverSpec:
    file: SourceFile
    fields: Message

    @property
    def rule(self) -> str:
        old = {name.upper(): name for name in RULES}
        return str(self.fields.get("type") or old[self.fields.solver_type])

    def changed(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of the fields that are not at Caffe's default."""
        blank = Message(self.fields.descriptor)
        values = {name: getattr(self.fields, name) for name in names}
        return {k: value for k, value in values.items() if value != getattr(blank, k)}

    def train_net(self) -> NetSource:
        given = [name for name in _TRAIN_NETS if self.fields.has(name)]
        if len(given) != 1:
            raise self.error(
                given[-1] if given else "net",
                f"a solver needs exactly one of {', '.join(_TRAIN_NETS)}.",
            )
        return NetSource(self.file, self.fields.get(given[0]), self.fields.train_state)

    def test_nets(self) -> list[tuple[NetSource, int]]:
        """Each test net with its test_iter, in Caffe's order."""
        p = self.fields
        nets = [*p.test_net_param, *p.test_net]
        if generic := p.get("net") or p.get("net_param"):
            nets += [generic] * (len(p.test_iter) - len(nets))
        if len(nets) != len(p.test_iter):
            raise self.error("test_iter", "give one test_iter for each test net.")
        states = p.test_state or [Message(p.train_state.descriptor)] * len(nets)
        if len(states) != len(nets):
            raise self.error("test_state", "give one test_state for each test net.")
        return [
            (NetSource(self.file, net, state), count)
            for net, state, count in zip(nets, states, p.test_iter, strict=True)
        ]

    def weights(self, find: Locate = locate) -> Path | None:
        """The caffemodel that the solver itself names."""
        paths = [
            path.strip() for text in self.fields.weights for path in text.split(",")
        ]
        if len(paths) > 1:
            raise self.error("weights", "only one caffemodel can be loaded. Name one.")
        return find(paths[0], self.file.path.parent) if paths else None

    def error(self, field: str, cause: str) -> ConversionError:
        return _error(self.file, self.fields, field, cause)


def read_solver(path: AnyPath, defines: Defines | None = None) -> SolverSpec:
    file = open_file(path)
    spec = SolverSpec(file, read_prototxt(file, "SolverParameter", defines))
    p = spec.fields
    if p.has("layer") or p.has("layers"):
        raise ConversionError(
            f"{file} is a net, not a solver. Give its solver.prototxt."
        )
    for message in (p, p.train_state, *p.test_state):
        for name in message.entries:
            if not message.field(name):
                hint = if_misspelt(name, message.descriptor.fields_by_name)
                hint = hint or " Remove it to train without what its fork does with it."
                cause = f"a solver has no field {name!r}.{hint}"
                raise _error(file, message, name, cause)
    _check_choices(spec)
    _check_numbers(spec)
    return spec


def in_state(options: Options, state: Message) -> Options:
    """The user's options with a NetState's stages; the user's level wins."""
    level = state.get("level") if options.level is None else options.level
    stages = dict.fromkeys([*state.stage, *options.stages])
    return replace(options, stages=tuple(stages), level=level)


def _check_choices(spec: SolverSpec) -> None:
    p = spec.fields
    if p.has("type") and p.has("solver_type"):
        raise spec.error(
            "solver_type", "give `type` or the old `solver_type`, not both."
        )
    choices = {
        "type": RULES,
        "lr_policy": POLICIES,
        "regularization_type": ("L1", "L2"),
    }
    for name, known in choices.items():
        if (value := getattr(p, name)) not in known:
            raise spec.error(
                name,
                f"{name} is one of {', '.join(known)}, not {value!r}."
                + did_you_mean(value, known),
            )


def _check_numbers(spec: SolverSpec) -> None:
    p = spec.fields
    for name in p.entries:
        for value in p.all(name):
            if isinstance(value, float) and not math.isfinite(value):
                raise spec.error(name, f"{name} must be a finite number.")
            if name in _LEAST and value < _LEAST[name]:
                raise spec.error(name, f"{name} must be {_LEAST[name]} or more.")
    if p.momentum and "momentum" not in RULES[spec.rule]:
        raise spec.error("momentum", f"{spec.rule} takes no momentum. Remove it.")
    if spec.rule not in ("SGD", "Nesterov"):
        for name in set(RULES[spec.rule]) - {"delta"}:
            if not 0 <= getattr(p, name) < 1:
                raise spec.error(name, f"{name} must be from 0 to below 1.")
    divisor = {"step": "stepsize", "poly": "max_iter"}.get(p.lr_policy)
    if divisor and getattr(p, divisor) < 1:
        raise spec.error("lr_policy", f"this policy needs a {divisor} of 1 or more.")
    if p.gamma < 0 and p.lr_policy in ("step", "multistep", "exp", "inv"):
        raise spec.error("gamma", "this policy needs a gamma of 0 or more.")
    if p.power < 0 and p.lr_policy == "poly":
        raise spec.error("power", "this policy needs a power of 0 or more.")


def _error(
    file: SourceFile, message: Message, field: str, cause: str
) -> ConversionError:
    line = message.entries[field][0].line if message.has(field) else 0
    return ConversionError(f"{file.at(line)}: {cause}")

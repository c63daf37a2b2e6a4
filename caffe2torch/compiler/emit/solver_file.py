"""The text of `solver.py`."""

from typing import Any

from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.emit import printer
from caffe2torch.compiler.emit.source import source_file
from caffe2torch.compiler.ir.expressions import Name, call
from caffe2torch.compiler.structure.tree import Tree
from caffe2torch.net.solver import POLICIES, RULES, SolverSpec

_EVERY_RULE = ("weight_decay", "regularization_type", "clip_gradients", "iter_size")

_MAKE_SOLVER = '''\
def make_solver(model: nn.Module, criterion: nn.Module) -> Solver:
    """A whole iteration at a time: `make_solver(load(), Criterion()).step(batches)`."""
    optimizer = make_optimizer(model)
    return Solver(model, criterion, optimizer, make_scheduler(optimizer))'''


def solver_source(conversion: Conversion, spec: SolverSpec) -> str:
    conversion.require_criterion()
    p, rule = spec.fields, f"Caffe{spec.rule}"
    settings = optimizer_settings(spec, spec.rule)
    optimizer = call(rule, Name("groups"), lr=p.base_lr, **settings)
    schedule = spec.changed(POLICIES[p.lr_policy])
    scheduler = call("CaffeLR", Name("optimizer"), p.lr_policy, **schedule)
    table = _multipliers(conversion.tree)
    declaration = "MULTIPLIERS: dict[str, tuple[float, float]] = "
    definitions = [
        [
            "# lr_mult and decay_mult, where they are not both 1.",
            *printer.lines(table, 0, declaration, explode=bool(table)),
        ],
        [
            f"def make_optimizer(model: nn.Module) -> {rule}:",
            "    groups = parameter_groups(model, MULTIPLIERS)",
            *printer.lines(optimizer, 1, "return "),
        ],
        [
            "def make_scheduler(optimizer: torch.optim.Optimizer) -> CaffeLR:",
            *printer.lines(scheduler, 1, "return "),
        ],
        [_MAKE_SOLVER],
    ]
    description = [
        f"Trains {conversion.tree.root.name} by Caffe's rules.",
        "",
        "Source file, with its SHA-256:",
        f"{printer.INDENT}{spec.file.path.name} {spec.file.sha256}",
    ]
    return source_file(description, definitions)


def optimizer_settings(spec: SolverSpec, rule: str) -> dict[str, Any]:
    return spec.changed((*RULES[rule], *_EVERY_RULE))


def _multipliers(tree: Tree) -> dict[str, tuple[float, ...]]:
    pairs = {
        key: tuple(int(m) if m % 1 == 0 else m for m in (w.lr_mult, w.decay_mult))
        for key, w in tree.weights.items()
        if not w.is_buffer
    }
    return {key: pair for key, pair in pairs.items() if pair != (1, 1)}

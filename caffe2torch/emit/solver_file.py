"""The text of `solver.py`."""

from collections import defaultdict

from caffe2torch.code import Name, call
from caffe2torch.emit import printer
from caffe2torch.emit.source import source_file
from caffe2torch.errors import ConversionError
from caffe2torch.graph import Weight
from caffe2torch.pipeline import Conversion
from caffe2torch.reader.weights import Slot
from caffe2torch.structure.tree import Tree
from caffe2torch.training.solver_spec import POLICIES, RULES, SolverSpec
from caffe2torch.training.split import TOTAL

_EVERY_RULE = ("weight_decay", "regularization_type", "clip_gradients", "iter_size")

_MAKE_SOLVER = '''\
def make_solver(model: nn.Module, criterion: nn.Module) -> Solver:
    """A whole iteration at a time: `make_solver(load(), Criterion()).step(batches)`."""
    optimizer = make_optimizer(model)
    return Solver(model, criterion, optimizer, make_scheduler(optimizer))'''


def solver_source(conversion: Conversion, spec: SolverSpec) -> str:
    if not (conversion.criterion and TOTAL in conversion.criterion.graph.outputs):
        raise ConversionError(
            f"{conversion.net.file} has no loss layer, and no logits that a loss would "
            "fit. Add a loss layer to it."
        )
    p, rule = spec.fields, f"Caffe{spec.rule}"
    settings = spec.changed((*RULES[spec.rule], *_EVERY_RULE))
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


def _multipliers(tree: Tree) -> dict[str, tuple[float, float]]:
    users: defaultdict[Slot, list[Weight]] = defaultdict(list)
    for node in tree.graph.nodes:
        for weight in node.weights.values():
            users[weight.slot].append(weight)
    pairs = {
        key: (_agreed(users[w.slot], "lr_mult"), _agreed(users[w.slot], "decay_mult"))
        for key, w in tree.weights.items()
        if not key.endswith(("running_mean", "running_var", "num_batches_tracked"))
    }
    return {key: pair for key, pair in pairs.items() if pair != (1, 1)}


def _agreed(users: list[Weight], name: str) -> float:
    """A blob's multiplier. Of the layers that share it, any one may give it."""
    given = {
        spec.get(name): user
        for user in users
        for spec in user.layer.fields.param
        if spec.name == user.slot and spec.has(name)
    }
    if len(given) > 1:
        raise users[-1].layer.error(
            f"shares {users[0].slot!r} with layers that give it another {name}, which "
            "Caffe refuses too. Make them agree."
        )
    value: float = next(iter(given), getattr(users[0], name))
    return int(value) if float(value).is_integer() else value

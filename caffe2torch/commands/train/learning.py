"""Training that cannot work is stopped in its first steps, with the reason."""

import copy
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from caffe2torch.commands.train.feed import Batch
from caffe2torch.commands.train.job import Job
from caffe2torch.compiler.ir.graph import Node, Value
from caffe2torch.compiler.structure.tree import Tree
from caffe2torch.errors import ConversionError, listing
from caffe2torch.runtime.solver import loss_terms

STEPS = 5  # a layer that starts at zero blocks those before it only until it has moved


def tracking_norms(model: nn.Module) -> dict[str, Any]:
    """By path, the norms whose statistics follow the batch under `train()`."""
    return {
        path: module
        for path, module in model.named_modules()
        if getattr(module, "running_mean", None) is not None
        and hasattr(module, "momentum")
    }


@contextmanager
def refusing_single_values(job: Job) -> Iterator[None]:
    """A value is its own mean, so such a norm gives only its bias, and forgets all."""

    def check(path: str, norm: Any, inputs: tuple[Tensor, ...]) -> None:
        if norm.training and inputs[0].numel() == norm.running_mean.numel():
            tree = job.tree()
            nodes = (
                (n for n in tree.graph.nodes if tree.paths.get(n) == path)
                if tree
                else ()
            )
            raise ConversionError(
                f"The batch norm {listing(_layers(nodes) or [path])} would see one "
                "value a channel, which would ruin it. Give --batch-size 2 or more, or "
                "keep the norm frozen: without --trainable-norm, and with `frozen` or "
                "`use_global_stats` true."
            )

    with ExitStack() as hooks:
        for path, norm in tracking_norms(job.model).items():
            hooks.enter_context(norm.register_forward_pre_hook(partial(check, path)))
        yield


class GradientWatch:
    """Notes which weights have had a gradient."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.starved = {
            k: p for k, p in job.model.named_parameters() if p.requires_grad
        }
        self.total = self._count()
        self.hook = job.solver.optimizer.register_step_pre_hook(
            lambda *_: self._note(job.model)
        )

    def _count(self) -> int:
        return sum(weight.numel() for weight in self.starved.values())

    def _note(self, model: nn.Module) -> None:
        for key, weight in model.named_parameters():
            if key in self.starved and weight.grad is not None and weight.grad.any():
                del self.starved[key]

    def complaint(self, net: nn.Module, batch: Batch) -> str:
        """Empty unless most had none. `net` is the solver's model, in one process."""
        self.hook.remove()
        if 2 * self._count() <= self.total:
            return ""
        # One more pass shows where the gradient ends, or that the way has just opened.
        net, model = copy.deepcopy((net, self.job.model))
        tree = self.job.tree()
        has_gradient = _watch_values(model, tree) if tree else {}
        model.zero_grad()
        total = loss_terms(net, self.job.solver.criterion, batch)["total"]
        if total.requires_grad:
            total.backward()  # type: ignore[no-untyped-call]
        self._note(model)
        if 2 * self._count() <= self.total:
            return ""
        names, blockers = list(self.starved), []
        if tree:
            weights = [tree.weights[key] for key in names if key in tree.weights]
            names = list(dict.fromkeys(w.layer.key for w in weights)) or names
            blockers = _blockers(tree, set(weights), has_gradient)
        cause = (
            f"It is lost in {listing(blockers)}. Check the weights, filler, `lr_mult` "
            "and `propagate_down` there"
            if blockers
            else "No loss sends one to them. Check the losses' weights and the labels"
        )
        return (
            f"{self._count() / self.total:.1%} of the weights that are to learn got no "
            f"gradient in the first steps: those of {listing(names, most=3)}. {cause}. "
            "If they are to stay as they are, freeze them: with `lr_mult: 0`, or with "
            "`requires_grad_(False)` in a converted folder's model.py."
        )


def _watch_values(model: nn.Module, tree: Tree) -> dict[Value, bool]:
    """For each value that a module takes or makes, whether a gradient reaches it."""
    found: dict[Value, bool] = {}

    def note(value: Value, gradient: Tensor | None) -> None:
        found[value] |= gradient is not None and bool(gradient.any())

    def watch(values: Iterable[Value], _: nn.Module, *sides: Any) -> None:
        held = sides[-1].values() if isinstance(sides[-1], dict) else sides[-1]
        tensors = [held] if isinstance(held, Tensor) else held
        for value, tensor in zip(values, tensors, strict=False):
            if isinstance(tensor, Tensor):
                found.setdefault(value, False)
                if tensor.requires_grad:
                    register: Callable[..., Any] = tensor.register_hook
                    register(partial(note, value))

    for item, path in (*tree.paths.items(), (tree.root, "")):
        with suppress(AttributeError):  # model.py was edited
            module = model.get_submodule(path)
            module.register_forward_pre_hook(_tracked)
            module.register_forward_pre_hook(partial(watch, item.inputs))
            module.register_forward_hook(partial(watch, item.outputs))
    return found


def _tracked(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """So that a gradient shows on a value even if it can go no further."""
    zero = torch.zeros((), requires_grad=True)
    return tuple(
        x + zero
        if isinstance(x, Tensor) and x.is_floating_point() and not x.requires_grad
        else x
        for x in inputs
    )


def _blockers(
    tree: Tree, starved: set[Any], has_gradient: dict[Value, bool]
) -> list[str]:
    """The layers between the last values without a gradient and the first with one."""
    flow = tree.graph.flow
    live = {value for value, has in has_gradient.items() if has}
    dead = has_gradient.keys() - live
    learning = [n for n in tree.graph.nodes if starved.intersection(n.weights.values())]
    cut_off = flow.downstream(
        (value for node in learning for value in node.outputs if value not in live),
        lambda node, _: set(node.outputs) - live,
    )
    # A node without a module shows no result, so it is suspect until one after it does.
    suspects = flow.upstream(live, known=dead)
    suspects = [node for node in suspects if cut_off.intersection(node.inputs)]
    # What `propagate_down` detaches belongs to the layer that reads it.
    suspects += [
        x for n in suspects if not n.layers for x in flow.readers[n.outputs[0]]
    ]
    likely = [n for n in suspects if n.role not in ("add", "concat", "reshape")]
    return _layers(likely or suspects)


def _layers(nodes: Iterable[Node]) -> list[str]:
    return list(dict.fromkeys(layer.key for node in nodes for layer in node.layers))

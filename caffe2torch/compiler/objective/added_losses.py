"""Losses that the prototxt does not hold: a deploy net's, and those of `--loss`."""

import math
from collections.abc import Mapping
from dataclasses import replace

from caffe2torch.compiler.ir.graph import Module, Node, Value, module
from caffe2torch.compiler.ir.kinds import Meaning, OutputKind
from caffe2torch.compiler.objective.objective import Objective, unique
from caffe2torch.formats.arrays import Shape

VOID = 255  # the label of pixels that do not count
_EXTRA_LOSSES = {"iou": "MaskIoULoss", "edge": "MaskEdgeLoss"}


def fit_losses(objective: Objective, meanings: Mapping[Value, Meaning]) -> Objective:
    """A net without a loss gets a cross-entropy on what is known to be logits."""
    if any(term.weight for term in objective.terms):
        return objective
    graph, chosen = objective.graph, dict[Value, int | None]()
    for output in graph.outputs.values():
        kind, classes = meanings[output]
        if kind is OutputKind.LOGITS:
            chosen[output] = 1 if classes else None
            continue
        is_proved = kind is OutputKind.PROBABILITIES
        for node in _probabilities(output, graph.flow.makers, is_proved):
            chosen[node.inputs[0]] = node.arguments.get("dim")
    # A data layer's own label, which nothing reads yet, keeps its name.
    names = {value.name for value in graph.inputs}
    names.update(
        top.name for layer in graph.tops if layer.bottoms for top in layer.tops
    )
    labels: dict[tuple[Shape, str], Value] = {}
    for logits, axis in chosen.items():
        loss, shape = _fitting_loss(logits.shape, axis)
        if (shape, loss.name) not in labels:
            labels[shape, loss.name] = Value(unique("label", names), shape)
            names.add(labels[shape, loss.name].name)
        title = f"{logits.name}_loss" if len(chosen) > 1 else "loss"
        node = loss_node(title, loss, logits, labels[shape, loss.name])
        objective = objective.adding([node], 1.0)
    inputs = (*graph.inputs, *labels.values())
    return replace(objective, graph=replace(objective.graph, inputs=inputs))


def _probabilities(
    output: Value, makers: Mapping[Value, Node], is_proved: bool
) -> list[Node]:
    """The sigmoids and softmaxes that an output comes from, by fixed steps.

    Where it `is_proved` to hold probabilities, its upsampling may be one that learns.
    """
    found, pending, seen = [], [output], set()
    for value in pending:
        if value in seen or (node := makers.get(value)) is None:
            continue
        seen.add(value)
        is_fixed = not any(weight.lr_mult for weight in node.weights.values())
        upsamples = node.is_module("nn.ConvTranspose2d") and (is_fixed or is_proved)
        if node.role == "probability":
            found.append(node)
        elif node.role == "add" or node.is_module("Maximum"):
            pending += node.inputs
        elif (
            node.keeps_range
            or upsamples
            or (len(node.inputs) == 1 and not node.weights)
        ):
            pending.append(node.inputs[0])
    return found


def _fitting_loss(shape: Shape, axis: int | None) -> tuple[Module, Shape]:
    """The loss, and the shape of its label. `axis` is a softmax's; None, a sigmoid."""
    if axis is None:
        return module("SigmoidLoss", (VOID,), "valid"), shape
    if math.prod(shape[axis + 1 :]) == 1:
        return module("SoftmaxLoss", dim=axis), shape[:axis]
    loss = module("SoftmaxLoss", VOID if shape[axis] <= VOID else None, dim=axis)
    return loss, (*shape[:axis], 1, *shape[axis + 1 :])


def add_extra_losses(objective: Objective, weights: Mapping[str, float]) -> Objective:
    """The IoU and edge losses, on the logits and the label of the main loss."""
    for name, weight in weights.items():
        main = objective.main_loss("--loss")
        ignored = next(iter(ignored_by(main)), None)
        loss = module(_EXTRA_LOSSES[name], not main.is_module("SigmoidLoss"), ignored)
        node = loss_node(f"{name}_loss", loss, *main.inputs)
        objective = objective.adding([node], weight)
    return objective


def ignored_by(loss: Node) -> tuple[int, ...]:
    """The labels that a loss leaves out."""
    one = loss.arguments.get("ignore_index")
    return tuple(loss.arguments.get("ignore", ())) if one is None else (one,)


def loss_node(name: str, loss: Module, *inputs: Value, shape: Shape = ()) -> Node:
    return Node(name, "loss", inputs, (Value(name, shape),), (), loss)

"""Losses that the prototxt does not hold: a deploy net's, and those of `--loss`."""

import math
from collections.abc import Mapping
from dataclasses import replace

from caffe2torch.compiler.ir.graph import Module, Node, Value, module
from caffe2torch.compiler.objective.objective import Objective, unique
from caffe2torch.formats.arrays import Shape

VOID = 255  # the label of pixels that do not count
_EXTRA_LOSSES = {"iou": "MaskIoULoss", "edge": "MaskEdgeLoss"}


def fit_losses(objective: Objective) -> Objective:
    """A net without a loss gets a cross-entropy on the logits of each output."""
    if any(term.weight for term in objective.terms):
        return objective
    graph = objective.graph
    makers = graph.flow.makers
    found = [fit for value in graph.outputs.values() for fit in _logits(value, makers)]
    # Beside probabilities, a bare output is a regression, such as a box.
    chosen = dict([fit for fit in found if fit[1]] or found)
    # A data layer's own label, which nothing reads yet, keeps its name.
    names = {value.name for value in graph.inputs}
    names.update(
        top.name for layer in graph.tops if layer.bottoms for top in layer.tops
    )
    labels: dict[tuple[Shape, str], Value] = {}
    for logits, probability in chosen.items():
        loss, shape = _fitting_loss(logits, probability)
        if (shape, loss.name) not in labels:
            labels[shape, loss.name] = Value(unique("label", names), shape)
            names.add(labels[shape, loss.name].name)
        title = f"{logits.name}_loss" if len(chosen) > 1 else "loss"
        node = loss_node(title, loss, logits, labels[shape, loss.name])
        objective = objective.adding([node], 1.0)
    inputs = (*graph.inputs, *labels.values())
    return replace(objective, graph=replace(objective.graph, inputs=inputs))


def _logits(
    output: Value, makers: Mapping[Value, Node]
) -> list[tuple[Value, Node | None]]:
    """The logits behind an output, each with the layer that makes it probabilities."""
    found: list[tuple[Value, Node | None]] = []
    pending, seen, is_linear = [(output, True)], set(), False
    for value, same_scale in pending:
        if value in seen or (node := makers.get(value)) is None:
            continue
        seen.add(value)
        is_linear |= same_scale and node.role in ("conv", "linear")
        if node.role == "probability":
            found.append((node.inputs[0], node))
        elif node.role == "add" or node.is_module("Maximum"):
            pending += ((term, same_scale) for term in node.inputs)
        elif _only_moves(node) or (len(node.inputs) == 1 and not node.weights):
            pending.append((node.inputs[0], same_scale and _only_moves(node)))
    return found or [(output, None)] * (is_linear and len(output.shape) > 1)


def _only_moves(node: Node) -> bool:
    """Whether the result is on its input's scale, as after a fixed upsampling."""
    if node.is_module("nn.ConvTranspose2d"):
        return not any(weight.lr_mult for weight in node.weights.values())
    return node.keeps_range


def _fitting_loss(logits: Value, probability: Node | None) -> tuple[Module, Shape]:
    """The loss, and the shape of its label."""
    shape = logits.shape
    if probability is None:
        axis = 1 if shape[1] > 1 else None
    else:
        axis = probability.arguments.get("dim")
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

"""Proves what each value holds: from how it is made, or else from what reads it."""

from caffe2torch.compiler.ir.bounds import Bounds, bounds_of
from caffe2torch.compiler.ir.graph import Graph, Node, Role, Value
from caffe2torch.compiler.ir.kinds import Meaning, OutputKind
from caffe2torch.net.layer import Blob, Layer
from caffe2torch.net.net import Net

_SLACK = 0.011  # three thirds, as people type them, are not quite 1
_BY_ROLE: dict[Role, OutputKind] = {
    "conv": OutputKind.RAW,
    "linear": OutputKind.RAW,
    "loss": OutputKind.LOSS,
    "metric": OutputKind.METRIC,
}
_LINEAR = (OutputKind.RAW, OutputKind.LOGITS, OutputKind.ESTIMATES)
_UNKNOWN = Meaning(OutputKind.ACTIVATIONS)


def value_meanings(graph: Graph, net: Net) -> dict[Value, Meaning]:
    """The graph is as it was lowered. The net also has the layers that it left out."""
    uses, found = _uses(graph, net), dict.fromkeys(graph.inputs, _UNKNOWN)
    indices = {
        graph.values[top]
        for layer in graph.tops
        for top in layer.tops
        if layer.holds(top) == "pixels"
    }
    bounds: dict[Value, Bounds] = {}  # of what is computed from probabilities alone
    for node in graph.nodes:
        limits = (0.0, 1.0) if _gives_fractions(node) else bounds_of(node, bounds)
        meaning = _bounded(node, limits, found) if limits else _made(node, found)
        for value in node.outputs:
            found[value] = _UNKNOWN if value in indices else meaning
            if limits and value not in indices:
                bounds[value] = limits
            if found[value].kind in (OutputKind.RAW, OutputKind.ACTIVATIONS):
                found[value] = uses.get(value, found[value])
    return found


def _gives_fractions(node: Node) -> bool:
    held = (layer.traits.tops.get(0) for layer in node.layers if len(layer.tops) == 1)
    return node.role == "probability" or any(x in ("fractions", "flags") for x in held)


def _bounded(node: Node, limits: Bounds, found: dict[Value, Meaning]) -> Meaning:
    if limits[0] < -_SLACK or limits[1] > 1 + _SLACK:
        return _UNKNOWN
    if _gives_fractions(node):
        dim = node.arguments.get("dim")
        classes = None if dim is None else node.outputs[0].shape[dim]
    else:
        classes = found[node.inputs[0]].classes
    return Meaning(OutputKind.PROBABILITIES, classes)


def _made(node: Node, found: dict[Value, Meaning]) -> Meaning:
    if node.role == "boxes":
        count = node.arguments.get("num_classes")
        # A detector without a class for the background numbers its own from 1.
        count = count and count + ("background" not in node.arguments)
        before = found[node.inputs[0]]
        return (
            before
            if before.kind is OutputKind.BOXES
            else Meaning(OutputKind.BOXES, count)
        )
    if node.role == "argmax":
        return Meaning(OutputKind.CLASS_NUMBERS, node.inputs[0].shape[1])
    if node.role in _BY_ROLE:
        return Meaning(_BY_ROLE[node.role])
    if len(carried := {found[value] for value in node.carried}) == 1:
        averages = any(layer.traits.keeps == "range" for layer in node.layers)
        (one,) = carried
        return _UNKNOWN if averages and one.kind is OutputKind.CLASS_NUMBERS else one
    is_linear = node.role == "add" or node.is_affine or node.carried
    if is_linear and any(found[value].kind in _LINEAR for value in node.inputs):
        return Meaning(OutputKind.RAW)
    return _UNKNOWN


def _uses(graph: Graph, net: Net) -> dict[Value, Meaning]:
    """What the readers of each value take it for, where they agree."""
    # With each kind, the axis of its softmax, and whether the values are moved first.
    uses: dict[Blob, set[tuple[OutputKind, int | None, bool]]] = {}
    for layer in reversed(net.layers):
        if not layer.bottoms:
            continue
        traits, own = layer.traits, uses.setdefault(layer.bottoms[0], set())
        if use := _use(layer):
            own.add((*use, False))
        elif (
            traits.keeps and not traits.joins and (traits.view or len(layer.tops) == 1)
        ):
            moves = traits.keeps == "values" and not traits.pixels
            later = (one for top in layer.tops for one in uses.get(top, ()))
            own.update((kind, axis, moved or moves) for kind, axis, moved in later)
    found = {}
    for blob, value in graph.values.items():
        meanings = {_meaning(value, *use) for use in uses.get(blob, ())}
        if len(meanings) == 1 and (meaning := meanings.pop()):
            found[value] = meaning
    return found


def _use(layer: Layer) -> tuple[OutputKind, int | None] | None:
    need, target = layer.needs(0), layer.needs(1) if layer.traits.loss else None
    if need == "fractions":
        return (OutputKind.PROBABILITIES, 1) if target == "classes" else None
    if need == "class logits" or target == "classes":
        return OutputKind.LOGITS, layer.fields.softmax_param.axis
    if need == "logits" or target == "bits":
        return OutputKind.LOGITS, None
    return (OutputKind.ESTIMATES, None) if need == "estimates" else None


def _meaning(
    value: Value, kind: OutputKind, axis: int | None, moved: bool
) -> Meaning | None:
    """A softmax's input is only logits as it stands if the classes are its channels."""
    shape = value.shape
    if axis is None:
        return Meaning(kind)
    if len(shape) < 2 or axis % len(shape) != 1 or (moved and set(shape[2:]) - {1}):
        return None
    return Meaning(kind, shape[1])

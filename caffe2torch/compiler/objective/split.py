"""Parts an objective into the network and its criterion."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from caffe2torch.compiler.ir.expressions import Expr, Input, method, operator
from caffe2torch.compiler.ir.graph import Graph, Node, Value
from caffe2torch.compiler.objective.objective import SCORING, Objective, Term, unique

TOTAL = "total"


def split_objective(objective: Objective) -> tuple[Graph, Graph]:
    """The network, and the criterion: from its outputs and the labels to the terms."""
    graph, flow = objective.graph, objective.graph.flow
    results = [term.value for term in objective.terms]
    scoring = flow.upstream(results)
    # Caffe decays weights that reach no loss, so the network keeps them.
    learning = [node for node in graph.nodes if node.weights]
    idle = flow.downstream(_results(set(learning).difference(scoring)))
    scorers = [node for node in scoring if node.role in SCORING]
    predicted = flow.downstream(_results(learning)) | {
        node.inputs[0] for node in scorers
    }
    predicted &= _results(scoring)
    predicted -= flow.downstream(_results(scorers))
    predicted |= _results(learning)
    inside = _results(flow.upstream(predicted))

    nodes = flow.upstream(set(results) - inside, known=inside)
    made = _results(nodes)
    read = dict.fromkeys([*(v for node in nodes for v in node.inputs), *results])
    handed = [value for value in read if value in inside]
    labels = [value for value in graph.inputs if value in read and value not in made]
    returned = [*handed, *(v for v in graph.outputs.values() if v in idle)]

    blobs = {value: blob.name for blob, value in graph.values.items()}
    names = {value: value.name for value in labels}
    for value in dict.fromkeys(returned or labels[:1]):
        names.setdefault(value, unique(blobs.get(value, value.name), names.values()))
    network = _network(graph, {names[v]: v for v in returned or labels[:1]})
    renamed = {value: Value(names[value], value.shape) for value in (*handed, *labels)}
    nodes = [
        replace(n, inputs=tuple(renamed.get(v, v) for v in n.inputs)) for n in nodes
    ]
    terms = [replace(t, value=renamed.get(t.value, t.value)) for t in objective.terms]
    return network, _criterion(tuple(renamed.values()), nodes, terms)


def _results(nodes: Iterable[Node]) -> set[Value]:
    return {value for node in nodes for value in node.outputs}


def _network(graph: Graph, outputs: dict[str, Value]) -> Graph:
    nodes = graph.flow.upstream(outputs.values())
    values = {*outputs.values(), *(v for n in nodes for v in (*n.inputs, *n.outputs))}
    return replace(
        graph,
        inputs=tuple(value for value in graph.inputs if value in values),
        nodes=tuple(nodes),
        outputs=outputs,
        tops={layer: tops for layer, tops in graph.tops.items() if values & set(tops)},
    )


def _criterion(
    inputs: tuple[Value, ...], nodes: list[Node], terms: Sequence[Term]
) -> Graph:
    outputs: dict[str, Value] = {}
    weighted: list[tuple[float, Value]] = []
    for term in terms:
        value = term.value
        if term.weight and value.shape:
            nodes.append(_scalar(f"{term.name}_sum", method(Input(0), "sum"), [value]))
            value = nodes[-1].outputs[0]
        outputs[unique(term.name, {*outputs, TOTAL})] = value
        if term.weight:
            weighted.append((term.weight, value))
    parts = [
        Input(at) if weight == 1 else operator("*", weight, Input(at))
        for at, (weight, _) in enumerate(weighted)
    ]
    if not parts:  # a test net may hold only metrics
        return Graph(inputs, tuple(nodes), outputs, {})
    if parts == [Input(0)]:
        outputs[TOTAL] = weighted[0][1]
    else:
        nodes.append(_scalar(TOTAL, operator("+", *parts), [v for _, v in weighted]))
        outputs[TOTAL] = nodes[-1].outputs[0]
    return Graph(inputs, tuple(nodes), outputs, {})


def _scalar(name: str, code: Expr, inputs: Sequence[Value]) -> Node:
    return Node(name, "loss", tuple(inputs), (Value(name, ()),), (), expression=code)

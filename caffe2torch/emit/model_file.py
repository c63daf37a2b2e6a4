"""The text of `model.py`."""

import ast
from collections.abc import Iterator
from typing import Any

from caffe2torch.code import Name
from caffe2torch.emit import printer
from caffe2torch.emit.classes import block_class, model_class
from caffe2torch.emit.printer import INDENT
from caffe2torch.emit.source import source_file
from caffe2torch.graph import BOXES, Graph, Value
from caffe2torch.pipeline import Conversion
from caffe2torch.structure.groups import nodes_in
from caffe2torch.training.objective import downstream

WEIGHTS_FILE = "weights.safetensors"
_ROWS = "(1, 1, K, 7), rows of image, class, score and corners in 0..1"

_LOAD = '''\
def load(weights: str | Path | None = None) -> {name}:
    """The model in {mode} mode, with the weights beside this file or those given."""
    model = {name}()
    load_model(model, str(weights or Path(__file__).with_name("{file}")))
    return model.{mode}()'''


def model_source(conversion: Conversion) -> str:
    tree = conversion.tree
    mode = "train" if conversion.options.phase == "train" else "eval"
    definitions = [
        *map(block_class, tree.blueprints.by_signature.values()),
        _without_head_at_test(model_class(tree, _interface(conversion)), conversion),
        [_LOAD.format(name=tree.root.name, mode=mode, file=WEIGHTS_FILE)],
    ]
    return source_file(_provenance(conversion), definitions)


def _without_head_at_test(text: list[str], conversion: Conversion) -> list[str]:
    """Under `eval()`, `forward` returns before the auxiliary head, which runs last."""
    tree, head = conversion.tree, conversion.objective and conversion.objective.head
    if not head:
        return text
    first = next(x for x in tree.root.items if head in nodes_in(x)[0].layers)
    skipped = downstream(tree.graph, nodes_in(first))
    parsed: Any = ast.parse("\n".join(text))
    *steps, result = parsed.body[0].body[-1].body
    start = next(s for s in steps if f"self.{tree.paths[first]}(" in ast.unparse(s))
    kept = {
        name: Name(variable.id)
        for (name, value), variable in zip(
            tree.graph.outputs.items(), result.value.values, strict=True
        )
        if value not in skipped
    }
    early = [f"{INDENT * 2}if not self.training:", *printer.lines(kept, 3, "return ")]
    return [*text[: start.lineno - 1], *early, *text[start.lineno - 1 :]]


def _provenance(conversion: Conversion) -> Iterator[str]:
    yield f"{conversion.tree.root.name}, converted from Caffe by caffe2torch."
    yield ""
    yield "Source files, with their SHA-256:"
    for file in conversion.files:
        yield f"{INDENT}{file.path.name} {file.sha256}"


def _interface(conversion: Conversion) -> Iterator[str]:
    graph = conversion.tree.graph
    yield f"Computes what Caffe computes in the {conversion.options.phase} phase."
    yield ""
    yield "Inputs, at their declared size:"
    for value in graph.inputs:
        yield f"{INDENT}{value.name}: {_shape(value, graph)}"
    yield ""
    yield "Output:" if len(graph.outputs) == 1 else "Outputs, as a dict:"
    for name, kind in graph.output_kinds().items():
        held = (
            _ROWS if kind == BOXES else f"{_shape(graph.outputs[name], graph)}, {kind}"
        )
        yield f"{INDENT}{name}: {held}"


def _shape(value: Value, graph: Graph) -> str:
    sizes = list(map(str, value.shape))
    if graph.inputs and value.shape and value.shape[:1] == graph.inputs[0].shape[:1]:
        sizes[0] = "N"
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"

"""One run of `torch.onnx`, and its result in onnxruntime."""

import logging
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from functools import cached_property
from io import StringIO
from itertools import permutations
from typing import Any

import onnx_ir
import onnxruntime  # type: ignore[import-untyped]
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass, NameFixPass
from onnxscript.optimizer import fold_constants
from torch import nn

from caffe2torch.commands.export.agreement import Outputs
from caffe2torch.commands.export.axes import Axis, Inputs, Sizes, resized
from caffe2torch.errors import ConversionError

OPSET = 19  # the first in which an average's last window is as in Caffe
MOST_BYTES = 2**31 - 2**24  # of weights; protobuf's limit, less room for the graph
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}


@dataclass(frozen=True)
class Traced:
    """An ONNX model, and what tracing assumed about the sizes that it left free."""

    content: bytes
    input_shapes: dict[str, tuple[int | str, ...]]
    output_names: dict[str, str]  # in the file, by Caffe's
    symbols: dict[Any, tuple[str, int]]  # each free size, with an input and dimension
    assumptions: list[Any]  # SymPy relations between them

    @cached_property
    def session(self) -> Any:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors are raised as well
        options.intra_op_num_threads = torch.get_num_threads()
        options.enable_cpu_mem_arena = False
        providers = ["CPUExecutionProvider"]
        return onnxruntime.InferenceSession(self.content, options, providers)

    def __call__(self, inputs: Inputs) -> Outputs:
        return dict(zip(self.output_names, self.session.run(None, inputs), strict=True))

    def frees(self, axis: Axis) -> bool:
        return all(isinstance(self.input_shapes[k][d], str) for k, d in axis.places)

    def broken_by(self, sizes: Sizes, inputs: Inputs, among: Iterable[Any]) -> set[Any]:
        """Those of the assumptions that do not hold at these sizes."""
        at = {place: size for axis, size in sizes.items() for place in axis.places}
        values = {
            symbol: at.get(place) or inputs[place[0]].shape[place[1]]
            for symbol, place in self.symbols.items()
        }
        return {x for x in among if not _holds(x, values)}


def _holds(relation: Any, values: Mapping[Any, int]) -> bool:
    try:
        return bool(relation.xreplace(values))
    except (ArithmeticError, AssertionError, TypeError):  # at a size far too small
        return False


def trace(
    model: nn.Module,
    inputs: Inputs,
    outputs: Sequence[str],
    axes: Sequence[Axis],
    metadata: Mapping[str, str],
) -> Traced:
    """Export with these axes free, as far as torch can keep them so."""
    if sum(x.nbytes for x in model.state_dict().values()) > MOST_BYTES:
        raise ConversionError("The weights pass 2 GB, which one ONNX file cannot hold.")
    # Torch takes a size of 1 for a constant.
    example = resized(inputs, {axis: max(axis.size, 2) for axis in axes})
    tensors = {name: torch.tensor(x) for name, x in example.items()}
    dynamic = torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    for name, x in tensors.items():
        free = (dim for axis in axes for key, dim in axis.places if key == name)
        dynamic[x] = dict.fromkeys(free, torch.export.Dim.AUTO)
    arguments = tuple(tensors.values())
    # Choosing among its own kernels, torch would assume things about the sizes.
    backends: Any = torch.backends
    with _quiet(), backends.mkldnn.flags(False), backends.nnpack.flags(False):
        program = torch.onnx.export(
            model,
            arguments,
            dynamo=True,
            dynamic_shapes=dynamic.dynamic_shapes(model, arguments) if axes else None,  # type: ignore[no-untyped-call]
            opset_version=OPSET,
            optimize=False,
            verbose=False,
        )
        assert program and program.exported_program
        _shield_small_terms(program.model)
        program.optimize()
    result = program.model
    names = _name_values(result, list(inputs), outputs)
    _name_axes(result.graph, axes)
    ClearMetadataAndDocStringPass()(result)  # the exporter's holds this machine's paths
    for value in (*result.graph.inputs, *result.graph.outputs):
        value.metadata_props.clear()
    result.metadata_props.update(metadata)
    return Traced(
        onnx_ir.to_proto(result).SerializeToString(),
        {
            str(x.name): tuple(
                n if isinstance(n, int) else str(n) for n in x.shape or ()
            )
            for x in result.graph.inputs
        },
        names,
        *_assumptions(program.exported_program, list(inputs)),
    )


def _shield_small_terms(model: onnx_ir.Model) -> None:
    """The optimizer would take `x + 1e-10` for `x`, unless the term has an axis."""
    fold_constants(model)
    for node in list(model.graph.all_nodes()):
        if node.op_type not in _NEUTRAL:
            continue
        for at, (term, other) in enumerate(permutations(filter(None, node.inputs))):
            known = onnx_ir.convenience.get_const_tensor(term)
            if known is None or len(known.shape) or other.shape == ():
                continue
            if 0 < abs(known.numpy().item() - _NEUTRAL[node.op_type]) < 1e-4:
                vector = {"value": onnx_ir.tensor(known.numpy().reshape(1))}
                node.prepend(constant := onnx_ir.node("Constant", [], vector))
                node.replace_input_with(at, constant.outputs[0])


def _name_values(
    model: onnx_ir.Model, inputs: Sequence[str], outputs: Sequence[str]
) -> dict[str, str]:
    """Caffe's names. ONNX has none twice, so a blob changed in place gets `_out`."""
    taken, names = set(inputs), {}
    for name in outputs:
        names[name] = name
        while names[name] in taken or (names[name] != name and names[name] in outputs):
            names[name] += "_out"
        taken.add(names[name])
    graph = model.graph
    for at, value in enumerate(graph.outputs):
        if not value.producer() or value in graph.outputs[:at]:
            graph.append(copy := onnx_ir.node("Identity", [value]))
            copy.outputs[0].type, copy.outputs[0].shape = value.type, value.shape
            graph.outputs[at] = copy.outputs[0]
    ends = [*graph.inputs, *graph.outputs]
    for value, name in zip(ends, [*inputs, *names.values()], strict=True):
        value.name = name
    NameFixPass()(model)  # other values give way
    return names


def _name_axes(graph: onnx_ir.Graph, axes: Sequence[Axis]) -> None:
    """The inputs' free sizes get names, and sizes that follow from them get none."""
    inputs = {x.name: x.shape for x in graph.inputs}
    names: dict[str, str] = {}
    for axis in axes:
        for at, (key, dim) in enumerate(axis.places):
            shape = inputs[key]
            if shape and not isinstance(shape[dim], int):
                names.setdefault(
                    str(shape[dim]), f"{key}_{axis.name}" if at else axis.name
                )
    inner = (value for node in graph.all_nodes() for value in node.outputs)
    for value in (*graph.inputs, *inner):
        if value.shape:
            sizes = (
                n if isinstance(n, int) else names.get(str(n)) for n in value.shape
            )
            value.shape = onnx_ir.Shape(sizes)


def _assumptions(
    program: torch.export.ExportedProgram, names: Sequence[str]
) -> tuple[dict[Any, tuple[str, int]], list[Any]]:
    """`torch.export` would check these on each call, but ONNX drops them."""
    nodes = {node.name: node for node in program.graph.nodes}
    symbols, relations = {}, set()
    for name, key in zip(names, program.graph_signature.user_inputs, strict=True):
        for dim, size in enumerate(nodes[key].meta["val"].shape):
            if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                symbols[size.node.expr], known = (name, dim), size.node.shape_env
    if symbols:
        deferred = (x for xs in known.deferred_runtime_asserts.values() for x in xs)
        relations = {x.expr for x in (*known.guards, *deferred)}
    for symbol in symbols.keys() & program.range_constraints.keys():
        bounds = program.range_constraints[symbol]
        relations |= {symbol >= bounds.lower, symbol <= min(bounds.upper, 2**62)}
    return symbols, [x for x in relations if x.free_symbols <= symbols.keys()]


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter talks of its own affairs, and prints whole graphs when it fails."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(), redirect_stderr(StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)

"""The text of `model.py`."""

from collections.abc import Iterator

from caffe2torch.compiler.conversion import Conversion
from caffe2torch.compiler.emit.classes import block_class, model_class
from caffe2torch.compiler.emit.printer import INDENT
from caffe2torch.compiler.emit.source import source_file
from caffe2torch.compiler.ir.graph import Graph, Value
from caffe2torch.compiler.ir.kinds import OutputKind
from caffe2torch.formats.manifest import WEIGHTS_FILE

_ROWS = "(1, 1, K, 7), rows of image, class, score and corners in 0..1"
_TF32 = (
    "On recent GPUs PyTorch convolves in TF32, which keeps about three digits. For "
    "Caffe's float32, set `torch.backends.cudnn.allow_tf32 = False`."
)

_LOAD = '''\
def load(
    weights: str | Path | None = None,
    device: str | torch.device = "cpu",
    model: {name} | None = None,
) -> {name}:
    """The model in {mode} mode, with the weights beside this file or those given.

    Pass a `model` that you have changed to load all that still fits it.
    """
    path = str(weights or Path(__file__).with_name("{file}"))
    if model is None:
        model = {name}()
        load_model(model, path)
    else:
        load_fitting(model, path)
    return model.to(device).{mode}()'''


def model_source(conversion: Conversion) -> str:
    tree = conversion.tree
    mode = "train" if conversion.options.phase == "train" else "eval"
    head = conversion.objective.head if conversion.objective else None
    definitions = [
        *(
            block_class(x, tree.blueprints)
            for x in tree.blueprints.by_signature.values()
        ),
        model_class(tree, _interface(conversion), head),
        [_LOAD.format(name=tree.root.name, mode=mode, file=WEIGHTS_FILE)],
    ]
    called = {node.module.name for node in tree.graph.nodes if node.module}
    leaves = {name for name in called if not name.startswith("nn.")}
    library = conversion.registry.library
    return source_file(_provenance(conversion), definitions, library, leaves=leaves)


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
            _ROWS
            if kind is OutputKind.BOXES
            else f"{_shape(graph.outputs[name], graph)}, {kind}"
        )
        yield f"{INDENT}{name}: {held}"
    if any(node.role == "conv" for node in graph.nodes):
        yield ""
        yield _TF32


def _shape(value: Value, graph: Graph) -> str:
    sizes = list(map(str, value.shape))
    if graph.inputs and value.shape and value.shape[:1] == graph.inputs[0].shape[:1]:
        sizes[0] = "N"
    return f"({', '.join(sizes)}{',' * (len(sizes) == 1)})"

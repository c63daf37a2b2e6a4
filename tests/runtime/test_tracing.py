"""Every runtime module passes torch.fx, torch.export, torch.compile and torch.onnx."""

import re
import tempfile
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from caffe2torch import runtime
from caffe2torch.commands.export.agreement import fresh
from caffe2torch.commands.export.tracing import OPSET
from caffe2torch.compiler.emit.model_file import model_source
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.model.loading import instantiate
from caffe2torch.options import Options
from support import FIXTURES, ROOT
from support.cases import Case
from support.exporting import PYRAMID, run_onnx, sharing_registry
from support.nets import Nets, conv, declare, layer

pytestmark = pytest.mark.filterwarnings("ignore")

MODULES = [
    name
    for name, path in runtime.files_by_name().items()
    if (
        path.parent.name != "runtime"
        or path.stem.startswith(("fast", "checks", "losses"))
    )
    and isinstance(kind := getattr(runtime, name), type)
    and issubclass(kind, nn.Module)
]
# The manual's table: a row starts with modules, and then names what they do not pass.
EXCEPTIONS = {
    name: row[2]
    for row in re.finditer(
        r"(?m)^\| (`.*?) \| (.*?) \|",
        (ROOT / "docs/exporting.md").read_text().partition("## What does not")[2],
    )
    for name in re.findall(r"`(\w+)`", row[1])
}

_MAP = declare("data", 1, 4, 9, 12)
_FAST = (
    _MAP
    + conv("wide", "data", 4, 3)
    + layer("LRN", "lrn", "wide")
    + layer("Mish", "mish", "lrn")
    + conv("narrow", "mish", 2)
)
# For the modules that only an option brings in.
OTHER_NETS = [
    (PYRAMID, {}),
    (PYRAMID, {"any_size": True}),
    (PYRAMID, {"optimize": True}),
    (_FAST, {"optimize": True}),
]
_X = (2, 4, 9, 12)
_SSD = [(2, 20), (2, 15), (1, 2, 20)]
# For those that no recorded case has: their arguments, then their inputs' shapes.
LONE_MODULES = {
    "AdaptingBatchNorm": ((4,), _X),
    "ClippedDetectionOutput": ((3,), *_SSD),
    "ConvNd": ((4, 2, (3, 2), (2, 1), (1, 0), (1, 2), 2, True, True), _X),
    "CountDetections": ((), (1, 1, 5, 7), _X),
    "ExpectSize": (((9, 12), (9, 12)), _X),
    "FastUpsample": ((None, 2), _X),
    "InterpLabels": ((1, 2), _X),
    "LeakyReLU6": ((0.1,), _X),
    "OpenCVMeanVarianceNorm": ((), _X),
    "OpenCVProposal": ((((8, 8),), (1,), 8), (1, 2, 3, 4), (1, 4, 3, 4), (1, 4)),
    "PadDetections": ((4,), (1, 1, 5, 7), _X),
    "PixelDetectionOutput": ((3,), *_SSD),
    "PointUnpool": (((3, 3), (2, 2)), _X),
    "PooledBatchNorm": ((4, "norm"), _X),
    "RestartingBatchNorm": ((4,), _X),
    "SampledPool": (((3, 3), (2, 2)), _X),
    "SkeletonSigmoidLoss": ((), _X, _X),
    "SpanPooling": (((2, 2, 2), 4), (1, 2, 5, 7, 7), (3, 3)),
    "SpanProposal": (((2, 4), 8), (1, 4, 6, 1, 1), (1, 4, 6, 1, 1)),
    "StochasticPool": (((3, 3), (2, 2)), _X),
    "WeightedPool": (((3, 3), (2, 2)), _X),
}


class Lone(nn.Module):
    def __init__(self, name, arguments):
        super().__init__()
        kind = runtime.fx_leaf(type(name, (getattr(runtime, name),), {}))
        self.layer, self.count = kind(*arguments), len(LONE_MODULES[name]) - 1

    def forward(self, a, b, c):
        return self.layer(*(a, b, c)[: self.count])


def lone_examples():
    random = torch.Generator().manual_seed(0)
    for name, (arguments, *shapes) in LONE_MODULES.items():
        inputs = (torch.rand(x, generator=random) for x in [*shapes, 1, 1][:3])
        yield name, (Lone(name, arguments).eval(), tuple(inputs))


def examples(scratch):
    for path in sorted(FIXTURES.glob("cases/*/case.json")):
        case = Case(path.parent)
        if "blobs" in case.info and "may_refuse" not in case.info:
            (own := scratch / path.parent.name).mkdir()
            yield prepare(*case.files(own), Options(**case.options())), case.inputs()
    nets = Nets(scratch)
    for text, options in OTHER_NETS:
        conversion = prepare(*nets.files(text), Options(**options))
        inputs = conversion.signature.inputs.items()
        yield (
            conversion,
            {k: np.float32(np.random.RandomState(0).rand(*x)) for k, x in inputs},
        )


@cache
def example_by_module():
    """The first net that calls each module, or else that needs it as a part."""
    called = dict(lone_examples())
    needed = {type(x).__name__: it for it in called.values() for x in it[0].modules()}
    with tempfile.TemporaryDirectory() as scratch:
        for conversion, inputs in examples(Path(scratch)):
            nodes = conversion.tree.graph.nodes
            names = {node.module.name for node in nodes if node.module}
            if new := names.intersection(MODULES) - called.keys():
                model = instantiate(conversion).eval()
                example = (
                    model,
                    tuple(torch.tensor(inputs[k]) for k in model.input_names),
                )
                called |= dict.fromkeys(new, example)
                parts = re.findall(r"(?m)^class (\w+)", model_source(conversion))
                needed = dict.fromkeys(parts, example) | needed
    return needed | called


def by_fx(model, inputs):
    return torch.fx.symbolic_trace(model)(*inputs)


def by_export(model, inputs):
    return torch.export.export(model, inputs).module()(*inputs)


def by_compile(model, inputs):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=True, backend="eager")(*inputs)


def by_onnx(model, inputs):
    names = [f"in{at}" for at in range(len(inputs))]
    with sharing_registry():
        program = torch.onnx.export(
            model, inputs, input_names=names, opset_version=OPSET, verbose=False
        )
    arrays = {name: x.numpy() for name, x in zip(names, inputs, strict=True)}
    return run_onnx(program.model_proto.SerializeToString(), arrays)


WAYS = {"fx": by_fx, "export": by_export, "compile": by_compile, "ONNX": by_onnx}


def arrays_of(result):
    parts = result.values() if isinstance(result, dict) else result
    return [np.asarray(x) for x in ([result] if torch.is_tensor(result) else parts)]


@cache
@torch.no_grad()
def check(example, way):
    model, inputs = example
    torch.manual_seed(0)
    expected = arrays_of(fresh(model)(*inputs))
    torch.manual_seed(0)
    found = arrays_of(WAYS[way](fresh(model), inputs))
    for wanted, got in zip(expected, found, strict=True):
        assert got.shape == wanted.shape
        scale = np.abs(wanted[np.abs(wanted) < 1e38]).max(initial=0)
        np.testing.assert_allclose(got, wanted, 1e-6, 1e-4 * scale)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", MODULES)
def test_module_traces_or_is_listed(name, way):
    assert name in example_by_module(), "It needs a case, or a line in LONE_MODULES."
    if way in EXCEPTIONS.get(name, ""):
        with pytest.raises(Exception):  # noqa: B017, for each tool has its own
            check(example_by_module()[name], way)
    else:
        check(example_by_module()[name], way)


@pytest.mark.parametrize("way", WAYS)
def test_layers_may_have_the_names_of_a_graph_modules_attributes(nets, way):
    chain = ["data", "code", "graph", "meta"]
    text = "".join(conv(b, a, 2) for a, b in pairwise(chain))
    check((nets.load(_MAP + text, flat=True), (torch.ones(1, 4, 9, 12),)), way)


def test_no_two_paths_differ_only_in_dots_which_torchvision_confuses(nets):
    text, x = _MAP, "data"
    for name in (f"conv1_{at}" for at in range(1, 6)):
        text += conv(name, x, 4, 3) + layer("BatchNorm", f"{name}_bn", name, top=name)
        text += layer("ReLU", f"{name}_relu", name, top=name)
        if name == "conv1_1":
            text += layer("Pooling", "p", name, fields="pooling_param{kernel_size:2}")
        x = "p" if name == "conv1_1" else name
    paths = [path for path, _ in nets.load(text).named_modules()]
    assert {"conv1_1_pre", "conv1.1"} <= set(paths)

"""Plug-ins, the guide's example, and the refusal of unknown types."""

import ast
import re

import numpy as np
import pytest
import torch

import caffe2torch
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.options import Options
from support import ROOT, assert_ruff_clean, import_file, run_cli, run_python
from support.nets import conv, declare, layer, write_caffemodel
from support.parity import reference_blobs

GUIDE = dict(
    re.findall(
        r"```(\w+)\n(.*?)```", (ROOT / "docs/plugins.md").read_text("utf-8"), re.DOTALL
    )
)
NET, PLUGIN = GUIDE["prototxt"], GUIDE["python"]
DATA = declare("data", 1, 3, 8, 6)


@pytest.fixture
def plug(tmp_path):
    def write(text=PLUGIN):
        (tmp_path / "my_layers.py").write_text(text, "utf-8")
        return {"plugins": [tmp_path / "my_layers.py"]}

    return write


def test_the_guides_commands_make_a_model_that_stands_alone(
    plug, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    plug()
    (tmp_path / "net.prototxt").write_text(NET)
    convert, verify = (run_cli(*line.split()[1:]) for line in GUIDE["sh"].splitlines())
    assert convert.exit_code == 0, convert.output
    assert re.search("shift.*unchecked", verify.output), verify.output
    assert not re.search("gain.*unchecked", verify.output)
    (tmp_path / "my_layers.py").unlink()
    assert_ruff_clean(tmp_path / "net")
    script = (
        "import sys; sys.modules['caffe2torch'] = None; import torch, model;"
        "print(model.load()(torch.ones(2, 3, 4, 5)).unique().tolist())"
    )
    assert run_python("-c", script, cwd=tmp_path / "net").strip() == "[3.0]"


def test_saved_blobs_reach_the_module_and_the_reference(nets, plug):
    options = plug()
    gains = np.float32([1, 2, 3])
    weights = write_caffemodel(nets.folder / "w.caffemodel", [("gain", [gains])])
    files, x = (nets.prototxt(NET), weights), torch.rand(1, 3, 8, 6)
    expected = x * torch.tensor([1, 2, 2.5])[:, None, None]
    assert torch.equal(caffe2torch.load(*files, **options)(x), expected + 0.5)
    done = prepare(*files, Options(**options))
    tops = reference_blobs(done, {"data": x})
    np.testing.assert_array_equal(tops["gain"], expected)
    assert tops["shift"] is None


def test_a_plugin_lasts_for_one_call(nets, plug):
    text = DATA + layer("ReLU", "LearnedGain", "data")
    before = (nets.convert(text) / "model.py").read_text().split('"""', 2)[2]
    x = torch.ones(1, 3, 2, 2)
    first = nets.load(NET, **plug())(x)
    assert "unknown type" in nets.refusal(NET)
    edited = nets.load(
        NET, **plug(PLUGIN.replace("return x * self", "return -x * self"))
    )
    torch.testing.assert_close(edited(x), 1 - first)
    after = (nets.convert(text) / "model.py").read_text().split('"""', 2)[2]
    assert re.sub(r"Net\d+", "", after) == re.sub(r"Net\d+", "", before)


def test_a_plugin_replaces_a_built_in_type_and_its_reference(nets, plug):
    options = plug(
        PLUGIN.replace('"my_layers.Shift"', '"BN"').replace(
            "amount = ", "amount = 1 # "
        )
    )
    files = nets.files(DATA + layer("BN", "it", "data"), **options)
    assert caffe2torch.load(*files, **options)(torch.zeros(1, 3, 1, 1)).sum() == 3
    done = prepare(*files, Options(**options))
    assert reference_blobs(done, {"data": np.zeros((1, 3, 8, 6))})["it"] is None


def test_what_a_class_uses_is_copied_with_it(nets, plug):
    helpers = """
import math
from caffe2torch.runtime.cropping import Crop

HALF = math.sqrt(0.25)
UNUSED = 1


def halved(x: Tensor) -> Tensor:
    layer = module = shift = HALF  # locals, whatever else has these names
    return Crop()(x, x) * min(layer, module, shift)


class """
    text = PLUGIN.replace("\n\nclass ", helpers).replace("x * self", "halved(x) * self")
    options = plug(f"from __future__ import annotations\n{text}")
    folder = nets.convert(NET, init_missing=True, **options)
    source = (folder / "model.py").read_text()
    assert not re.search("UNUSED|def shift|numpy|from caffe2torch", source)
    model = import_file(folder / "model.py").load()
    expected = model.gain.gain.detach().view(1, 3, 1, 1) + 0.5
    torch.testing.assert_close(model(torch.full((1, 3, 1, 1), 2.0)), expected)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("import torch\n", "import torch(\n", "Cannot load the plug-in .*SyntaxError"),
        ("import torch\n", "import no_such\n", "my_layers.py, line 2: ModuleNotFound"),
        ("import torch\n", "raise SystemExit\n", "line 2: SystemExit"),
        ("@converts", "# ", "adds no layer type"),
        ("x.shape[1]", "x.shape[9]", "layer 'gain' .* line 22: IndexError"),
        ("return layer.module", "layer.module", "must return what layer.module"),
        ('{"gain": gain}', '{"weight": gain}', r"has gain \(3\), but it gets weight"),
        ('module("LearnedGain"', 'module("Gain"', "'Gain' is no module"),
        ("channels, limit)", "channels, np.float32(limit))", "only numbers"),
        ("float = 1.0", "float = np.e", "must be literals"),
        ("self.limit = limit", "self.limit = operator", "'operator', which cannot be"),
        ("class LearnedGain", "class Interp", "'Interp', which is in use"),
        ("import torch\n", "import numpy as torch\n", "'torch', which is in use"),
        ('.get("limit", 1.0)\n    gain', " and 1\n    gain", "unknown field 'limit'"),
    ],
)
def test_a_fault_in_a_plugin_is_a_clear_refusal(nets, plug, old, new, cause):
    assert old in PLUGIN
    assert re.search(cause, nets.refusal(NET, **plug(PLUGIN.replace(old, new))))


def test_a_missing_plugin_is_refused(nets, tmp_path):
    assert "none.py" in nets.refusal(NET, plugins=[tmp_path / "none.py"])
    assert "takes a list" in nets.refusal(NET, plugins="my_layers.py")


def test_all_unknown_types_are_listed_with_their_causes(nets):
    kinds = ("Convolutoin", "NdPooling", "Convolutoin", "MultiBoxLoss")
    layers = (layer(kind, f"l{n}", "data") for n, kind in enumerate(kinds))
    message = nets.refusal(DATA + "".join(layers), phase="train")
    assert message.count("Did you mean 'Convolution'?") == 1
    assert "only through cuDNN" in message and "SSD's training" in message


def skeleton_of(*files):
    with pytest.raises(caffe2torch.ConversionError) as caught:
        caffe2torch.load(*files)
    return str(caught.value).partition("--plugin:\n")[2]


def test_the_skeleton_converts_once_its_forward_is_written(nets, plug):
    fields = (
        "odd_param { rate: 0.5 in: [1, 2] deep { mode: UP } bias_filler { value: 1 } }"
    )
    text = DATA + layer("Odd", "odd", "data", "data", fields=fields)
    weights = write_caffemodel(nets.folder / "w.caffemodel", [("odd", [[3.0]])])
    files = nets.prototxt(text), weights
    body = "return (x0 + x1) * self.rate * self.blob0 + self.in_[1] + len(self.mode)"
    options = plug(skeleton_of(*files).replace("raise NotImplementedError", body))
    assert caffe2torch.load(*files, **options)(torch.ones(1, 3, 1, 1)).unique() == 7


def test_a_files_text_stays_text_in_the_skeleton(nets):
    hostile = r"x\")\nimport os\n\033[2J{0}"
    fields = f'odd_param {{ note: "{hostile}" lambda: 1 }}'
    code = skeleton_of(
        nets.prototxt(DATA + layer(hostile, "odd", "data", fields=fields))
    )
    assert "\033" not in code
    kinds = [type(statement).__name__ for statement in ast.parse(code).body]
    assert kinds == ["Import", "ImportFrom", "ClassDef", "FunctionDef"]


NORM_AND_RELU = """
import torch
from caffe2torch.plugin import AFFINE, Affine, converts, module

class NormReLU(torch.nn.Module):
    def __init__(self, channels, eps=1.0, affine=False, inplace=False):
        super().__init__()
        self.register_buffer("running_var", torch.ones(channels))
        assert not (affine or inplace)

    def forward(self, x):
        return (x / (self.running_var[:, None, None] + 1).sqrt()).relu()

@converts("NormReLU")
def norm_relu(layer, x):
    weights = {"running_var": layer.weight([x.shape[1]])}
    return layer.module(module("NormReLU", x.shape[1]), x, role="norm", weights=weights)

class Double(torch.nn.Module):
    def forward(self, x):
        return 2 * x

@converts("Double", traits=AFFINE)
def double(layer, x):
    ones = torch.ones(x.shape[1]).numpy()
    return layer.module(module("Double"), x, affine=Affine(2 * ones, 0 * ones))
"""


@pytest.mark.parametrize(("kind", "stays"), [("NormReLU", True), ("Double", False)])
def test_only_a_layer_that_is_declared_affine_is_folded(nets, plug, kind, stays):
    scale = layer("Scale", "y", "it", fields="scale_param { bias_term: true }")
    options = plug(NORM_AND_RELU)
    files = nets.files(
        DATA + conv("c", "data", 4) + layer(kind, "it", "c") + scale, **options
    )
    plain = caffe2torch.load(*files, **options)
    fast = caffe2torch.load(*files, optimize=True, **options)
    x = torch.randn(1, 3, 8, 6, generator=torch.Generator().manual_seed(0)) * 9
    torch.testing.assert_close(fast(x), plain(x))
    assert (kind in repr(fast)) == stays


def test_a_plugin_survives_an_auxiliary_head(nets, plug):
    text = NET + conv("scores", "shift", 2)
    folder = nets.convert(text, aux_from="gain", taken_as="map", **plug())
    model = import_file(folder / "model.py").load()
    assert set(model(torch.ones(2, 3, 8, 6))) == {"scores", "aux_interp"}


def test_a_plugins_loss_is_cut_at_test_and_counts_in_training(nets, plug):
    options = plug("""
from caffe2torch.plugin import LOSS, converts, method, operator

@converts("Gap", traits=LOSS)
def gap(layer, x, target):
    return layer.expression(method(operator("-", x, target), "sum"), ())
""")
    text = DATA + declare("wanted", 1, 2, 8, 6) + conv("y", "data", 2)
    text += layer("Gap", "gap", "y", "wanted")
    assert nets.load(text, **options).output_names == ("y",)
    done = prepare(*nets.files(text, **options), Options(phase="train", **options))
    assert [(term.name, term.weight) for term in done.objective.terms] == [("gap", 1)]


@pytest.mark.parametrize(
    "home", ["runtime", "runtime.resizing", "runtime.forks.pspnet"]
)
def test_a_plugin_can_import_the_runtime(nets, plug, home):
    text = PLUGIN.replace("return x * self", "return Interp(2)(x) * self")
    folder = nets.convert(NET, **plug(f"from caffe2torch.{home} import Interp\n{text}"))
    model = import_file(folder / "model.py").load()
    assert model(torch.ones(1, 3, 2, 2)).shape == (1, 3, 3, 3)

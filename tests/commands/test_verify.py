"""`verify` on planted faults, against each source of truth, and on bad arguments."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file, save_file

import caffe2torch
from support import DEMO, FIXTURES, ROOT, run_cli
from support.nets import Nets, conv, declare, layer, write_caffemodel
from support.verifying import (
    edit_module,
    edit_source,
    module_of,
    refusal,
    statuses,
    swap_weights,
    verified,
)

DEMO_DUMP = FIXTURES / "demo/expected.npz"
PYCAFFE = os.environ.get("CAFFE2TORCH_TEST_PYCAFFE")  # a Python with stock Caffe
PYTHON2 = os.environ.get("CAFFE2TORCH_TEST_PYTHON2")


def unit(name, bottom):
    scale = "scale_param { bias_term: true }"
    return (
        conv(name, bottom, 4, 3)
        + layer("BatchNorm", f"{name}_bn", name, top=name)
        + layer("Scale", f"{name}_scale", name, top=name, fields=scale)
        + layer("ReLU", f"{name}_relu", name, top=name)
    )


STOCK = (
    declare("data", 1, 3, 18, 20)
    + unit("a", "data")
    + layer("Pooling", "pool", "a", fields="pooling_param { kernel_size: 3 stride: 2 }")
    + unit("b", "pool")
    + layer("Eltwise", "sum", "pool", "b")
    + conv("score", "sum", 2)
)
STATISTICS = ("running_mean", "running_var")
STOCK_FAULTS = {
    "pool": lambda folder: edit_source(folder, "ceil_mode=True", "ceil_mode=False"),
    "a_bn": lambda folder: edit_module(folder, "a_bn", "it.eps = 1e-2"),
    "b_bn": lambda folder: swap_weights(folder, "b_bn", *STATISTICS),
    "b_scale": lambda folder: swap_weights(folder, "b_scale", "weight", "bias"),
}
DEMO_FAULTS = {
    "conv6_interp": lambda folder: edit_source(folder, "ners=True)", "ners=False)"),
    "conv4_3_pool3": lambda f: edit_module(f, "conv4_3_pool3", "it.ceil_mode = False"),
    "conv3_2_3x3/bn": lambda f: edit_module(f, "conv3_2_3x3/bn", "it.eps = 1e-3"),
    "conv5/bn": lambda folder: swap_weights(folder, "conv5/bn", *STATISTICS),
}


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    return Nets(tmp_path_factory.mktemp("stock")).files(STOCK)


@pytest.fixture
def folder(stock, tmp_path):
    return caffe2torch.convert(*stock, tmp_path / "model")


@pytest.fixture(params=["stub", "live"])
def caffe_python(request, monkeypatch):
    if request.param == "live":
        return PYCAFFE or pytest.skip("CAFFE2TORCH_TEST_PYCAFFE is not set")
    return stubbed(monkeypatch)


def stubbed(monkeypatch):
    stub = ROOT / "tests/support/stub_caffe"
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, (stub, ROOT))))
    return sys.executable


def dumped(python, files, scratch):
    """Run the printed script, as on another machine."""
    script, dump = scratch / "dump_blobs.py", scratch / "dump.npz"
    script.write_text(run_cli("verify", "--print-script").output)
    subprocess.run([python, script, *files, "--out", dump], check=True)
    return dump


def test_the_demo_agrees_in_plain_text_that_names_the_source():
    result = run_cli("verify", *DEMO)
    assert result.exit_code == 0
    assert "NumPy reference" in result.output
    assert "Every layer agrees" in result.output
    assert "conv4_3_pool2_interp" in result.output
    assert not re.search(r"\x1b| $", result.output, re.MULTILINE)


def test_the_demo_agrees_with_caffe_s_dump():
    report = verified(*DEMO, "--against", DEMO_DUMP)
    assert report["verdict"] == "agrees"
    assert set(statuses(report).values()) == {"agrees", "indirect"}


@pytest.mark.parametrize("source", [[], ["--against", DEMO_DUMP]], ids=["own", "dump"])
@pytest.mark.parametrize("culprit", DEMO_FAULTS)
def test_faults_in_the_demo_are_traced(culprit, source, tmp_path):
    folder = caffe2torch.convert(*DEMO, tmp_path / "demo")
    DEMO_FAULTS[culprit](folder)
    report = verified(*DEMO, "--model", folder, *source)
    assert report["first_difference"]["layer"] == culprit
    assert list(statuses(report).values()).count("differs") == 1


@pytest.mark.parametrize("culprit", STOCK_FAULTS)
def test_faults_in_fused_layers_are_traced(culprit, stock, folder):
    STOCK_FAULTS[culprit](folder)
    first = verified(*stock, "--model", folder)["first_difference"]
    assert first["layer"] == culprit
    assert len(first["checked_with"]) == (culprit != "pool")


@pytest.mark.parametrize("culprit", [None, *STOCK_FAULTS])
def test_faults_are_traced_against_pycaffe(culprit, stock, folder, caffe_python):
    if culprit:
        STOCK_FAULTS[culprit](folder)
    report = verified(*stock, "--model", folder, "--caffe-python", caffe_python)
    assert (report["first_difference"] or {}).get("layer") == culprit
    assert statuses(report)["a"] == "agrees"  # seen before it is overwritten


def test_the_printed_script_writes_a_dump_that_we_read(stock, caffe_python, tmp_path):
    report = verified(*stock, "--against", dumped(caffe_python, stock, tmp_path))
    assert report["verdict"] == "agrees"
    hidden = [name for name, status in statuses(report).items() if status != "agrees"]
    assert hidden == ["a_bn", "b_bn"]


def test_caffe_gets_our_inputs_in_place_of_its_data_layers(nets, caffe_python):
    source = 'data_param { source: "absent" batch_size: 3 }'
    text = (
        layer("Data", "source", top=["data", "label"], fields=source)
        + conv("score", "data", 5, 3)
        + layer("Pooling", "pool", "score", fields="pooling_param { kernel_size: 8 }")
        + layer("SoftmaxWithLoss", "loss", "pool", "label")
    )
    files = nets.files(text, input_shapes={"data": (3, 3, 8, 8)}, outputs=["loss"])
    shape = ("--input-shape", "data=3,3,8,8", "--output", "loss")
    report = verified(*files, *shape, "--caffe-python", caffe_python)
    assert statuses(report)["loss"] == "agrees"


@pytest.mark.skipif(not PYTHON2, reason="CAFFE2TORCH_TEST_PYTHON2 is not set")
def test_the_script_is_python_2_as_well():
    script = run_cli("verify", "--print-script").output
    check = "import sys; compile(sys.stdin.read(), 'script', 'exec')"
    subprocess.run([PYTHON2, "-c", check], input=script, text=True, check=True)


def test_the_culprit_stands_out_with_its_position_and_values(tmp_path):
    folder = caffe2torch.convert(*DEMO, tmp_path / "demo")
    weights = load_file(folder / "weights.safetensors")
    key = f"{module_of(folder, 'conv3_2_3x3')}.weight"
    weights[key][5, 1, 1, 1] += 0.05
    save_file(weights, folder / "weights.safetensors")
    result = run_cli("verify", *DEMO, "--model", folder)
    assert result.exit_code == 1
    assert "First difference: conv3_2_3x3 (Convolution)\n" in result.output
    assert re.search(r"At \[0, 5, .*Caffe has \S+ and PyTorch \S+", result.output)
    assert key in result.output
    assert result.output.count("DIFFERS") == 1
    assert "follows" in result.output


def test_a_sparse_dump_with_plain_names(tmp_path):
    whole, sparse = np.load(DEMO_DUMP), tmp_path / "sparse.npz"
    np.savez(sparse, data=whole["input/data"], conv3_2=whole["blob/conv3_2"])
    report = verified(*DEMO, "--against", sparse)
    assert report["verdict"] == "incomplete"
    assert statuses(report)["conv2_1"] == "indirect"
    assert statuses(report)["prob"] == "unchecked"


def test_a_fork_that_differs_from_us_names_all_the_suspects(tmp_path):
    blobs = dict(np.load(DEMO_DUMP))
    blobs["blob/conv1_2_3x3"] *= 1.01
    np.savez(tmp_path / "fork.npz", **blobs)
    first = verified(*DEMO, "--against", tmp_path / "fork.npz")["first_difference"]
    suspects = {first["layer"], *first["checked_with"]}
    assert suspects == {f"conv1_2_3x3{part}" for part in ("", "/bn", "/relu")}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"blob/score": np.ones(3)}, "lacks the net's input"),
        ({"data": np.ones((1, 3, 18, 20))}, "none of the net's blobs"),
        ({"data": np.ones((1, 18, 20, 3)), "a": np.ones(3)}, "as Caffe holds it"),
        ({"data": np.array([{}]), "a": np.ones(3)}, "not an .npz file of numbers"),
        ({"data": np.array(["x"]), "a": np.ones(3)}, "not an .npz file of numbers"),
    ],
)
def test_bad_dumps_are_refused(arrays, message, stock, tmp_path):
    np.savez(tmp_path / "bad.npz", **arrays)
    assert message in refusal(*stock, "--against", tmp_path / "bad.npz")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--against", DEMO[0]], "not an .npz file"),
        (["--against", "absent.npz"], "Cannot read absent.npz"),
        (["--against", DEMO_DUMP, "--image", "x.png"], "goes with neither"),
        (["--image", DEMO[0]], "Cannot read the image"),
        (["--caffe-python", "absent-python"], "Cannot run absent-python"),
        (["--caffe-python", sys.executable], "No module named 'caffe'"),
        (["--device", "abacus"], "Cannot use the device 'abacus'"),
        (["--device", "meta"], "Cannot use"),
        (["--dtype", "tf32"], "only on CUDA"),
        (["--model", FIXTURES], "a folder that `caffe2torch convert` wrote"),
        (["--report", "absent/report.html"], "folder does not exist"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, stock):
    assert message in refusal(*stock, *arguments)


def test_the_report_replaces_only_an_untouched_report(stock, tmp_path):
    (page := tmp_path / "model.py").write_text("mine")
    assert "--force" in refusal(*stock, "--report", page) and page.read_text() == "mine"
    verified(*stock, "--report", page, "--force")
    verified(*stock, "--report", page)
    assert "<html" in page.read_text()


def test_the_report_never_replaces_an_input(stock):
    assert "is an input" in refusal(*stock, "--report", stock[0])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("manifest.json", "{", "is damaged"),
        ("manifest.json", "[]", "is damaged"),
        ("manifest.json", '{"format": 99}', "another version"),
        ("model.py", "def load(:", "SyntaxError"),
        ("model.py", "def load(): pass", "must return the nn.Module"),
        ("weights.safetensors", "cut short", "Cannot load the model"),
    ],
)
def test_a_broken_folder_is_refused(name, content, message, stock, folder):
    (folder / name).write_text(content)
    assert message in refusal(*stock, "--model", folder)


def test_another_net_s_folder_is_refused(folder):
    assert "lacks the layers" in refusal(*DEMO, "--model", folder)


def test_a_folder_s_plug_ins_are_never_run_unasked(stock, folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["options"]["plugins"] = ["mine.py"]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    assert "'mine.py'. Give each with --plugin" in refusal(*stock, "--model", folder)


def test_a_folder_brings_its_options(stock, tmp_path):
    options = {"outputs": ["b"], "input_shapes": {"data": (2, 3, 9, 9)}}
    folder = caffe2torch.convert(*stock, tmp_path / "m", optimize=True, **options)
    report = verified(*stock, "--model", folder)
    assert report["verdict"] == "agrees"
    assert report["layers"][-1]["shape"] == [2, 4, 4, 4]
    assert "is of the test phase" in refusal(
        *stock, "--model", caffe2torch.convert(*stock, tmp_path / "n"), "--phase=train"
    )


@pytest.mark.parametrize(
    ("old", "new", "culprit", "words"),
    [
        ("self.score(", "2 * self.score(", "score", "Own error 1.0e+00"),
        ("Conv2d(4, 2,", "Conv2d(4, 2, stride=0,", "score", "raises RuntimeError"),
        ("= self.pool(", "= float('nan') * self.pool(", "b", "PyTorch nan"),
    ],
)
def test_edits_to_the_source_are_found(old, new, culprit, words, stock, folder):
    edit_source(folder, old, new)
    report = verified(*stock, "--model", folder)
    assert report["first_difference"]["layer"] == culprit
    assert words in " ".join(report["summary"])


def test_a_harmless_edit_that_removes_a_module_agrees(stock, folder):
    pool = "torch.nn.functional.max_pool2d"
    edit_source(folder, "from pathlib", "import torch\nfrom pathlib")
    edit_source(folder, "self.pool = ", "self.unused = ")
    edit_source(folder, "self.pool(x)", f"{pool}(x, 3, 2, ceil_mode=True)")
    report = verified(*stock, "--model", folder)
    assert report["verdict"] == "agrees"
    assert statuses(report)["pool"] == "indirect"


def test_a_image_is_read_as_bgr_less_the_mean(nets, tmp_path):
    means = "mean_value: 1 mean_value: 2 mean_value: 3"
    fields = (
        f"transform_param {{ crop_size: 4 {means} }} data_param {{ batch_size: 1 }}"
    )
    text = layer("Data", "data", fields=fields) + conv("y", "data", 1)
    files = nets.files(text)
    folder = caffe2torch.convert(*files, tmp_path / "model")
    seen = "x[0].mean((0, 2, 3)).tolist() == [29, 18, 7] or 1 / 0"
    edit_module(
        folder, "y", f"it.register_forward_pre_hook(lambda _, x: ({seen}) and None)"
    )
    Image.new("RGB", (9, 7), (10, 20, 30)).save(tmp_path / "flat.png")
    report = verified(*files, "--model", folder, "--image", tmp_path / "flat.png")
    assert report["first_difference"] is None


@pytest.mark.parametrize(("dtype", "least"), [("float64", 0), ("bfloat16", 1e-3)])
def test_another_precision_shows_its_cost(dtype, least, stock):
    report = verified(*stock, "--dtype", dtype)
    assert report["verdict"] == "agrees"
    assert least < report["layers"][-1]["error"] < report["tolerance"]


def test_the_page_stands_alone_and_escapes_names(nets, tmp_path):
    name = "<script>&\\033[31m"
    files = nets.files(
        declare("x", 1, 3, 6, 6) + conv(name, "x", 2) + conv("y", name, 2)
    )
    folder = caffe2torch.convert(*files, tmp_path / "model")
    edit_module(folder, "<script>&\033[31m", "it.bias.data += 1")
    page = tmp_path / "report.html"
    result = run_cli("verify", *files, "--model", folder, "--report", page)
    assert "First difference: <script>&\\x1b[31m (Convolution)" in result.output
    text = page.read_text()
    assert "First difference: &lt;script&gt;&amp;\\x1b[31m" in text
    assert "<script" not in text
    assert re.findall(r'(?:src|href)="(?!#|data:)', text) == []
    assert text.count("<img") == 6  # three for the wrong layer, three for the output
    assert [path.name for path in tmp_path.glob("tmp*")] == []


def test_unaligned_corners_are_traced_against_a_fork_s_pycaffe(tmp_path, monkeypatch):
    folder = caffe2torch.convert(*DEMO, tmp_path / "demo")
    DEMO_FAULTS["conv6_interp"](folder)
    report = verified(*DEMO, "--model", folder, "--caffe-python", stubbed(monkeypatch))
    assert report["first_difference"]["layer"] == "conv6_interp"


def test_the_page_shows_blobs_of_unequal_shape(stock, folder):
    STOCK_FAULTS["pool"](folder)
    verified(*stock, "--model", folder, "--report", folder / "report.html")
    assert "<b>PyTorch</b><br>1x4x8x9" in (folder / "report.html").read_text()


def test_a_dump_needs_no_preprocessing(tmp_path):
    folder = caffe2torch.convert(*DEMO, tmp_path / "demo", mean=100)
    (folder / "preprocess.py").unlink()
    report = verified(*DEMO, "--model", folder, "--against", DEMO_DUMP)
    assert report["verdict"] == "agrees"


@pytest.mark.parametrize("factor", [2, 1.00001])
def test_a_changed_weight_fails_though_the_input_never_reaches_it(nets, factor):
    text = declare("data", 1, 1, 4, 4) + conv("a", "data", 2)
    text += layer("ReLU", "relu", "a", top="a") + conv("b", "a", 1)
    pair = np.ones((2, 1, 1, 1))
    saved = [("a", [pair, [0, -1e6]]), ("b", [pair.reshape(1, 2, 1, 1), [0]])]
    files = nets.prototxt(text), write_caffemodel(nets.folder / "w.caffemodel", saved)
    folder = caffe2torch.convert(*files, nets.folder / "model")
    weights = load_file(folder / "weights.safetensors")
    weights["b.weight"] = weights["b.weight"] * np.float32([1, factor]).reshape(2, 1, 1)
    save_file(weights, folder / "weights.safetensors")
    page = folder / "report.html"
    report = verified(*files, "--model", folder, "--report", page)
    assert report["first_difference"]["layer"] == "b"
    assert "need not on another" in page.read_text()

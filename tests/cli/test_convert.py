"""`convert`: the folder that it writes, and what it refuses."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import caffe2torch
from support import DEMO, FIXTURES, ROOT, import_file, run_cli, run_python
from support.nets import conv, declare, layer, write_caffemodel

FILES = [
    "losses.py",
    "manifest.json",
    "model.py",
    "net.prototxt",
    "weights.safetensors",
]
TINY = declare("data", 1, 3, 5, 4) + conv("conv", "data", 2)


def contents(folder):
    return {p.name: p.read_bytes() for p in folder.iterdir() if p.is_file()}


@pytest.fixture
def folder(tmp_path):
    return caffe2torch.convert(*DEMO, tmp_path / "demo")


def test_demo_gives_caffes_values_at_every_blob():
    expected = np.load(FIXTURES / "demo/expected.npz")
    names = [key[5:] for key in expected if key.startswith("blob/")]
    blobs = caffe2torch.load(*DEMO, outputs=names)(torch.tensor(expected["input/data"]))
    for name in names:
        blob = expected[f"blob/{name}"]
        np.testing.assert_allclose(
            blobs[name].detach(), blob, 0, 1e-5 * abs(blob).max()
        )


def test_checked_in_example_is_current(folder):
    example = (ROOT / "docs/example/model.py").read_text()
    assert (folder / "model.py").read_text() == example, "run `make example`"


@pytest.mark.parametrize("name", ["deploy", "ResNet-50 é", "test"])
def test_printed_lines_load_the_model_without_caffe2torch(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    printed = run_cli(
        "convert", shutil.copy(DEMO[0], f"{name}.prototxt"), DEMO[1]
    ).output
    assert sorted(contents(tmp_path / name)) == FILES
    script = [
        "import sys; sys.modules['caffe2torch'] = None",
        *(line.strip() for line in printed.splitlines()[-2:]),
        "import torch; print(tuple(model(torch.zeros(2, 3, 97, 97)).shape))",
    ]
    assert run_python("-c", "\n".join(script), cwd=tmp_path) == "(2, 2, 97, 97)\n"


def test_another_process_writes_the_same_bytes_without_torch(folder, tmp_path):
    script = (
        "import caffe2torch as c, sys; c.convert(*sys.argv[1:]); print(*sys.modules)"
    )
    assert "torch" not in run_python("-c", script, *DEMO, tmp_path / "again").split()
    assert contents(tmp_path / "again") == contents(folder)


def test_manifest_leads_from_caffe_layers_to_modules_and_keys(folder):
    layers = json.loads((folder / "manifest.json").read_text())["layers"]
    model = import_file(folder / "model.py").load()
    assert model.get_submodule(layers["conv3_2_3x3"]["module"]).dilation == (2, 2)
    keys = [weight["key"] for entry in layers.values() for weight in entry["weights"]]
    assert sorted(keys) == sorted(load_file(folder / "weights.safetensors"))


def test_converting_again_replaces_ours_and_keeps_the_rest(folder):
    (folder / "notes.txt").write_text("mine")
    caffe2torch.convert(*DEMO, folder, flat=True)
    assert "Bottleneck" not in (folder / "model.py").read_text()
    assert sorted(path.name for path in folder.iterdir()) == sorted(
        [*FILES, "notes.txt"]
    )


@pytest.mark.parametrize("name", FILES)
def test_an_edited_file_is_replaced_only_by_force(folder, name):
    original = contents(folder)
    (folder / name).write_bytes(original[name] + b" ")
    edited = contents(folder)
    with pytest.raises(caffe2torch.ConversionError, match=f"{name}.*--force"):
        caffe2torch.convert(*DEMO, folder)
    assert contents(folder) == edited
    caffe2torch.convert(*DEMO, folder, force=True)
    assert contents(folder) == original


def test_a_strangers_file_is_not_replaced(tmp_path):
    (tmp_path / "model.py").write_text("mine")
    assert run_cli("convert", *DEMO, "-o", tmp_path).exit_code == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("step", range(8))
def test_an_interruption_leaves_the_old_folder(folder, monkeypatch, step):
    before, rename, steps = contents(folder), Path.rename, iter(range(99))

    def interrupted(source, target):
        if next(steps) == step:
            raise KeyboardInterrupt
        return rename(source, target)

    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        caffe2torch.convert(*DEMO, folder, flat=True)
    assert contents(folder) == before
    assert len(list(folder.iterdir())) == len(FILES)


@pytest.mark.parametrize(
    ("text", "blobs", "words"),
    [
        (TINY, None, ["Cannot read", "weights.caffemodel"]),
        (TINY + layer("Relu", "r", "conv"), [], ["line 3", "unknown", "'ReLU'"]),
        (TINY, [np.ones((4, 3, 1, 1)), np.ones(4)], ["'conv'", "2x3x1x1", "4x3x1x1"]),
        (TINY, [np.ones((2, 3, 1, 1))], ["'conv'", "2 blobs", "holds 1"]),
        (TINY, [np.ones((2, 3, 1, 1)), [1, np.nan]], ["'conv'", "NaN"]),
        (TINY, [], ["'conv'", "--init-missing"]),
    ],
)
def test_a_refusal_is_one_message_and_writes_nothing(
    nets, tmp_path, text, blobs, words
):
    prototxt, weights = nets.prototxt(text), tmp_path / "weights.caffemodel"
    if blobs is not None:
        write_caffemodel(weights, [("conv", blobs)])
    before = set(tmp_path.iterdir())
    result = run_cli("convert", prototxt, weights, "-o", tmp_path / "new/out")
    assert result.exit_code == 1
    assert all(word in result.output for word in words), result.output
    assert set(tmp_path.iterdir()) == before


def test_init_missing_fills_only_what_is_missing(nets, tmp_path):
    head = conv(
        "head", "conv", 400, extra='weight_filler { type: "gaussian" std: 0.1 }'
    )
    saved = [("conv", [np.full((2, 3, 1, 1), 7), np.zeros(2)])]
    files = nets.prototxt(TINY + head), write_caffemodel(tmp_path / "w", saved)
    model = caffe2torch.load(*files, init_missing=True)
    assert model.conv.weight.eq(7).all()
    assert model.head.weight.std().item() == pytest.approx(0.1, rel=0.1)
    printed = run_cli(
        "convert", *files, "--init-missing", "-o", tmp_path / "out"
    ).output
    assert "untrained 'head'" in printed


def test_an_inner_output_drops_the_layers_after_it():
    model = caffe2torch.load(*DEMO, outputs=["conv6"])
    assert model(torch.zeros(1, 3, 97, 97)).shape == (1, 2, 13, 13)
    assert not hasattr(model, "prob")
    with pytest.raises(caffe2torch.ConversionError, match="Did you mean 'prob'"):
        caffe2torch.load(*DEMO, outputs=["probs"])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ("interp_param { zoom_factor: 2 pad_end: 1 }", "positive pad"),
        ("interp_param { height: 2 }", "height and width"),
        ("interp_param { zoom_factor: 2 zom: 1 }", "unknown field 'zom'"),
        ("interp_param { zoom_factor: 2 } bn_param {}", "'bn_param'"),
    ],
)
def test_no_field_is_dropped_or_guessed(nets, fields, words):
    assert words in nets.refusal(TINY + layer("Interp", "up", "conv", fields=fields))


def test_a_full_disk_leaves_nothing(tmp_path):
    script = """
import resource, sys, caffe2torch
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
try:
    caffe2torch.convert(*sys.argv[1:])
except caffe2torch.ConversionError as error:
    print(error)
"""
    assert "Make room" in run_python("-B", "-c", script, *DEMO, tmp_path / "new/out")
    assert not list(tmp_path.iterdir())


def test_sigterm_leaves_nothing(tmp_path, monkeypatch):
    def terminated(*_):
        assert callable(signal.getsignal(signal.SIGTERM))
        signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Path, "write_bytes", terminated)
    with pytest.raises(SystemExit):
        caffe2torch.convert(*DEMO, tmp_path / "out")
    assert not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL

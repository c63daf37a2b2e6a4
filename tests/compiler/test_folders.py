"""A converted folder as an input, and net surgery."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

import caffe2torch
from caffe2torch.model.to_caffe import export_caffemodel
from support import DEMO, FIXTURES, import_file, run_cli
from support.nets import conv, declare, layer
from support.verifying import verified

X = torch.rand(1, 3, 97, 97, generator=torch.Generator().manual_seed(0)) * 99
SMALL = declare("data", 1, 3, 4, 4) + conv("c", "data", 2)
Y = torch.ones(1, 3, 4, 4)


@pytest.fixture
def tuned(tmp_path):
    folder = caffe2torch.convert(*DEMO, tmp_path / "tuned", mean=[1, 2, 3])
    state = load_file(folder / "weights.safetensors")
    save_file({k: x * 1.01 for k, x in state.items()}, folder / "weights.safetensors")
    return folder


def test_tuned_weights_convert_again(tuned, tmp_path):
    expected = import_file(tuned / "model.py").load()(X)
    assert (tuned / "net.prototxt").read_bytes() == DEMO[0].read_bytes()
    assert not torch.allclose(caffe2torch.load(*DEMO)(X), expected)
    torch.testing.assert_close(caffe2torch.load(DEMO[0], tuned, flat=True)(X), expected)
    fast = caffe2torch.convert(tuned, None, tmp_path / "fast", optimize=True)
    found = import_file(fast / "model.py").load()(X)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    assert "mean=(1.0, 2.0, 3.0)" in (fast / "preprocess.py").read_text()
    assert verified(DEMO[0], tuned)["verdict"] == "agrees"
    with pytest.raises(caffe2torch.ConversionError, match="--optimize, which merges"):
        caffe2torch.load(fast)


def test_a_changed_model_has_no_way_back(tuned):
    state = load_file(tuned / "weights.safetensors")
    save_file({**state, "new.weight": np.ones(1)}, tuned / "weights.safetensors")
    with pytest.raises(caffe2torch.ConversionError, match="at 'new.weight'"):
        export_caffemodel(tuned, tuned / "w.caffemodel")
    assert not (tuned / "w.caffemodel").exists()


def test_a_released_folder_says_what_it_lacks_and_its_snapshot_serves():
    released = FIXTURES / "released/0.1.0"
    with pytest.raises(caffe2torch.ConversionError, match="lacks a copy of its protot"):
        caffe2torch.load(DEMO[0], released / "demo")
    assert caffe2torch.load(DEMO[0], released / "training/iter_2")(X).isfinite().all()


def test_a_checkpoint_is_never_left_beside_a_model_that_it_does_not_fit(tmp_path):
    folder = caffe2torch.convert(*DEMO, tmp_path)
    shutil.copy(folder / "weights.safetensors", folder / "best.safetensors")
    caffe2torch.convert(*DEMO, folder)
    with pytest.raises(caffe2torch.ConversionError, match="'best.safetensors'"):
        caffe2torch.convert(*DEMO, folder, flat=True, force=True)


def test_a_layers_top_is_taken_before_it_changes_in_place(nets):
    text = SMALL + layer(
        "Power", "p", "c", top="c", fields="power_param { shift: -99 }"
    )
    text += layer("ReLU", "r", "c", top="c")
    out = nets.load(text, outputs=["@c", "@p", "c"])(Y)
    torch.testing.assert_close(out["@p"], out["@c"] - 99)
    assert not out["c"].any()
    nets.assert_parity(text, outputs=["@p"])
    assert "name @p" in nets.refusal(text, outputs=["p"])
    assert "no layer 'q'" in nets.refusal(text, outputs=["@q"])


def test_blobs_can_be_supplied(nets, tmp_path):
    path, filters = nets.prototxt(SMALL), np.arange(6.0).reshape(2, 3)
    np.save(tmp_path / "w.npy", filters)
    found = caffe2torch.load(path, set_blobs={"c": filters})(Y)
    assert found[0, :, 0, 0].tolist() == [3, 12]
    given = ("--set", f"c={tmp_path / 'w.npy'}", "--set", "c=0.5")
    assert run_cli("convert", path, *given, "-o", tmp_path / "o").exit_code == 0
    assert caffe2torch.load(tmp_path / "o")(Y)[0, :, 0, 0].tolist() == [3.5, 12.5]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"c": np.ones((3, 2))}, "Transpose it"),
        ({"c": [1, 1, 1]}, "has 2 blobs"),
        ({"cc": 1}, "Did you mean 'c'"),
        ({"c": np.array(["a"])}, "Give numbers"),
        ({"c": DEMO[0]}, "Give numbers"),
        ({"c": np.nan}, "NaN"),
    ],
)
def test_blobs_that_do_not_fit_are_refused(nets, given, cause):
    assert cause in nets.refusal(SMALL, set_blobs=given)


def test_a_folder_that_is_converted_into_itself_keeps_its_weights(tuned, tmp_path):
    folder = caffe2torch.convert(tuned, None, tmp_path / "kept")
    before = (folder / "weights.safetensors").read_bytes()
    with pytest.raises(caffe2torch.ConversionError, match="from which it converts"):
        caffe2torch.convert(folder, None, folder, optimize=True)
    caffe2torch.convert(folder, None, folder, mean=[4, 5, 6])
    assert (folder / "weights.safetensors").read_bytes() == before
    caffe2torch.convert(folder, None, folder, optimize=True, force=True)
    assert (folder / "weights.safetensors").read_bytes() != before


def test_layers_of_one_name_come_back_from_a_folder_but_not_for_caffe(nets):
    second = conv("d", "c", 2).replace('name: "d"', 'name: "c"')
    path = nets.prototxt(
        SMALL
        + second.replace("num_output", 'weight_filler { type: "xavier" } num_output')
    )
    folder = caffe2torch.convert(path, None, path.with_name("out"), init_missing=True)
    expected = import_file(folder / "model.py").load()(Y)
    torch.testing.assert_close(caffe2torch.load(folder)(Y), expected)
    with pytest.raises(caffe2torch.ConversionError, match="repeats a name"):
        export_caffemodel(folder, folder / "w.caffemodel")

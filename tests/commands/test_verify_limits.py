"""`verify` on huge inputs, on rounding that is magnified, and on a GPU, by mocks."""

import sys
from contextlib import contextmanager

import pytest
import torch

import caffe2torch
from caffe2torch.commands.devices import using_tf32
from caffe2torch.commands.verify import parity
from support.nets import conv, declare, layer
from support.verifying import edit_module, refusal, statuses, verified

X = declare("x", 1, 3, 4, 4)


def edited(nets, text, name, result):
    files = nets.files(text)
    folder = caffe2torch.convert(*files, nets.folder / "model")
    edit_module(folder, name, f"it.register_forward_hook(lambda _, __, y: {result})")
    return *files, "--model", folder


def test_a_huge_input_is_refused_before_it_is_made(nets):
    files = nets.files(declare("x", 1, 3, 20000, 20000) + conv("y", "x", 1))
    assert "1x3x20000x20000" in (said := refusal(*files)) and "--input-shape" in said
    assert verified(*files, "--input-shape", "x=1,3,8,8")["verdict"] == "agrees"


def test_a_lack_of_memory_is_not_called_a_difference(nets):
    said = refusal(*edited(nets, X + conv("y", "x", 1), "y", "y.new_zeros(1 << 55)"))
    assert "out of memory" in said and "--input-shape" in said


def test_rounding_that_one_inner_blob_magnifies_is_no_fault(nets):
    text = X + layer("Power", "big", "x", fields="power_param { scale: 0 shift: 99 }")
    text += layer("Sigmoid", "one", "big")
    text += layer("Power", "small", "one", fields="power_param { shift: -0.9999 }")
    text += layer("ReLU", "size", "small") + layer("Eltwise", "y", "x", "size")
    report = verified(*edited(nets, text, "one", "y * (1 + 1e-7)"))
    assert report["verdict"] == "agrees" and statuses(report)["size"] == "rounding"


def test_on_cuda_both_figures_are_given(nets, monkeypatch):
    @contextmanager
    def pretending(name, tf32):
        with using_tf32(tf32):
            yield torch.device("cuda")

    coarse = "y * (1.004 if __import__('torch').backends.cudnn.allow_tf32 else 1)"
    arguments = edited(nets, X + conv("y", "x", 2), "y", coarse)
    assert verified(*arguments)["tf32_errors"] == {}
    monkeypatch.setattr(parity, "computing_on", pretending)
    report = verified(*arguments)
    assert report["verdict"] == "agrees" and report["layers"][-1]["error"] < 1e-6
    assert report["tf32_errors"] == {"y": pytest.approx(4e-3, 0.01)}
    assert "adds 4.0e-03 in 'y'" in report["summary"][-1]


def test_caffes_gpu_mode_can_be_asked_for(nets, tmp_path, monkeypatch):
    (tmp_path / "caffe.py").write_text(
        "import sys\n"
        "sys.exit('On a GPU' if '--gpu' in sys.argv else 'Not Implemented Yet')"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    arguments = *nets.files(X + conv("y", "x", 2)), "--caffe-python", sys.executable
    said = refusal(*arguments)
    assert "add --caffe-gpu" in said and "needs the pycaffe" not in said
    assert "On a GPU" in refusal(*arguments, "--caffe-gpu")

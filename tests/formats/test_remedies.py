"""A message gives the true cause, and no advice that would change the net."""

import os
import subprocess
import sys

import numpy as np
import pytest

import caffe2torch
from caffe2torch.errors import if_misspelt
from caffe2torch.formats.schema import message_class
from support import run_cli
from support.nets import conv, declare, layer, write_caffemodel

X = declare("x", 1, 4, 8, 8)


def refusal(*files):
    with pytest.raises(caffe2torch.ConversionError) as caught:
        caffe2torch.load(*files)
    return str(caught.value)


@pytest.mark.parametrize(
    ("typed", "known", "is_slip"),
    [
        ("Relu", "ReLU", True),
        ("Convolutoin", "Convolution", True),
        ("inner_product", "InnerProduct", True),
        ("num_outputs", "num_output", True),
        ("pda", "pad", True),
        ("torch_pooling", "global_pooling", False),
        ("stride_d", "stride_h", False),
        ("Resample", "Reshape", False),
        ("Local", "Scale", False),
        ("Region", "Reduction", False),
        ("CReLU", "PReLU", False),
        ("Softmin", "Softmax", False),
        ("Convolution1D", "Convolution3D", False),
        ("ConvolutionX", "Convolution", False),
    ],
)
def test_only_a_slip_gets_a_suggestion(typed, known, is_slip):
    assert bool(if_misspelt(typed, [known])) == is_slip


@pytest.mark.parametrize(
    ("type", "fields", "cause"),
    [
        ("Pooling", "pooling_param { kernel_size: 3 keras_pooling: true }", "--plugin"),
        ("Rnn", "own_rnn_param { num_output: 3 }", "unknown type"),
        ("ConvolutionRistretto", "", "a quantised Convolution"),
    ],
)
def test_a_forks_own_is_not_advised_away(nets, type, fields, cause):
    said = nets.refusal(X + layer(type, "y", "x", fields=fields))
    assert cause in said and "Did you mean" not in said and "emove" not in said


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("speed_up: true\n" + X + conv("y", "x", 1), "the unknown field 'speed_up'"),
        ("colour: 3", "no prototxt"),
        ("layers { type: RELU param { lr_mult: 1 } }", "belongs to `layer`"),
        ("layer { lrn_param { local_size: 3 local_size: 5 } }", "takes a list"),
    ],
)
def test_the_cause_in_a_text(nets, text, cause):
    assert cause in (said := nets.refusal(text)) and "emove" not in said


def test_a_changed_type_is_named(nets, tmp_path):
    path = write_caffemodel(tmp_path / "w", [("y", np.ones((4, 1, 4, 1, 1)))])
    saved = message_class("NetParameter").FromString(path.read_bytes())
    saved.layer[0].type = "BN"
    path.write_bytes(saved.SerializeToString())
    said = refusal(nets.prototxt(X + layer("BatchNorm", "y", "x")), path)
    assert "saved from a BN layer" in said
    assert "saved from" not in refusal(nets.prototxt(X + conv("y", "x", 2)), path)


def test_one_slope_for_many_channels(nets, tmp_path):
    weights = write_caffemodel(tmp_path / "w", [("y", [[0.5]])])
    said = refusal(nets.prototxt(X + layer("PReLU", "y", "x")), weights)
    assert "channel_shared: true" in said


def test_inspect_does_not_count_weights_that_nothing_fills(nets):
    fields = 'inner_product_param { num_output: 4096 weight_filler { type: "xavier" } }'
    text = declare("x", 1, 100_000) + layer("InnerProduct", "y", "x", fields=fields)
    assert run_cli("inspect", nets.prototxt(text)).exit_code == 0
    assert "the limit" in nets.refusal(text)


def command(*args, stdout=subprocess.PIPE, **variables):
    return subprocess.run(
        [sys.executable, "-m", "caffe2torch", *args],
        env=os.environ | variables,
        stdout=stdout,
        stderr=subprocess.PIPE,
        check=False,
    )


def test_a_name_that_the_terminal_cannot_show(nets, tmp_path):
    files = nets.files(X + conv("卷积", "x", 1))
    done = command("convert", *files, "-o", tmp_path / "网", PYTHONIOENCODING="cp1252")
    assert done.returncode == 0 and rb"\u5377" in done.stdout


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a full device")
def test_output_to_a_full_device(nets):
    with open("/dev/full", "wb") as full:
        done = command("inspect", nets.prototxt(X + conv("y", "x", 1)), stdout=full)
    assert (done.returncode, done.stderr) == (1, b"Error: No space left on device.\n")


def test_a_loop_of_links_as_the_output(nets, tmp_path):
    (loop := tmp_path / "loop").symlink_to(loop)
    result = run_cli("convert", *nets.files(X + conv("y", "x", 1)), "-o", loop)
    assert result.exit_code == 1 and "loop" in result.output.partition("Error")[2]

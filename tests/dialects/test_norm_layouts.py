"""Batch norms that only their saved blobs tell apart."""

import json

import numpy as np
import pytest
import torch

import caffe2torch
from caffe2torch.dialects.decisions import DialectQuestion
from caffe2torch.formats.caffemodel import read_caffemodel
from caffe2torch.formats.files import open_file
from support import DEMO, run_cli
from support.nets import conv, declare, layer, write_caffemodel
from support.verifying import verified

NORM = declare("data", 1, 2, 1, 1) + layer("BatchNorm", "bn", "data")
SCALE = layer(
    "Scale", "scale", "bn", top="bn", fields="scale_param { bias_term: true }"
)


def saved(nets, *layers):
    return write_caffemodel(nets.folder / "saved.caffemodel", layers)


def blobs(*values, axes=1):
    """A tuple is the blob of one number."""
    shape = (lambda n: (n,)) if axes == 1 else (lambda n: (1, n, 1, 1))
    return [np.full(shape(1 if type(v) is tuple else 2), v) for v in values]


INTEL = blobs(1000, 4000, (1000,), 3, 10)


@pytest.mark.parametrize(
    ("text", "arrays", "dialect", "expected"),
    [
        (NORM, INTEL, "intel", 16),
        (NORM + SCALE, INTEL, "intel", 16),
        (NORM + SCALE, blobs(1, 4, (1,), 3, 10), "intel", 16),
        (NORM + SCALE, INTEL[:4], "intel", 6),
        (NORM, blobs(1, 4, (1,), 3, 10), "nvcaffe", 16),
        (
            "default_forward_type: FLOAT " + NORM,
            blobs(1, 4, (7,), 3, 10),
            "nvcaffe",
            16,
        ),
        (NORM, blobs(3, 10, 1, 4, (0,)), "nvcaffe-0.15", 16),
        (NORM, blobs(3, 10, 1, 4, (0,), axes=4), "nvcaffe-0.15", 16),
        (NORM, blobs(3, 10, (0,), 1, 4, axes=4), "nvcaffe-0.14", 16),
    ],
    ids=lambda value: value if isinstance(value, str) and "{" not in value else "",
)
def test_each_layout_is_told_and_recorded(nets, text, arrays, dialect, expected):
    files = nets.prototxt(text), saved(nets, ("bn", arrays))
    folder = caffe2torch.convert(*files, nets.folder / "out")
    record = json.loads((folder / "manifest.json").read_text())["dialect"]
    assert record["name"] == dialect
    for model in (caffe2torch.load(*files), caffe2torch.load(folder)):
        found = model(torch.full((1, 2, 1, 1), 5.0))
        np.testing.assert_allclose(found.detach(), expected, 1e-4)
    assert verified(*files)["verdict"] == "agrees"


def test_a_named_dialect_outranks_the_count(nets):
    files = nets.prototxt(NORM), saved(nets, ("bn", blobs(1, 4, (7,), 3, 10)))
    assert caffe2torch.load(*files, dialect="nvcaffe").bn.running_var[0] == 4


def test_statistics_with_a_count_of_zero_are_a_question(nets):
    files = nets.prototxt(NORM), saved(nets, ("bn", blobs(1, 4, (0,))))
    with pytest.raises(DialectQuestion, match="0 for their count"):
        caffe2torch.load(*files)
    assert caffe2torch.load(*files, dialect="nvcaffe").bn.running_var[0] == 4
    assert caffe2torch.load(*files, dialect="bvlc").bn.running_var[0] == 0
    caffe2torch.load(*files, phase="train")  # which gathers its own


@pytest.mark.parametrize(
    ("dialect", "mean"), [("nvcaffe-0.15", 3), ("nvcaffe-0.14", 4)]
)
def test_one_channel_needs_its_version_named(nets, dialect, mean):
    text = declare("data", 1, 1, 2, 2) + layer("BatchNorm", "bn", "data")
    files = (
        nets.prototxt(text),
        saved(nets, ("bn", np.arange(1, 6).reshape(5, 1, 1, 1, 1))),
    )
    with pytest.raises(DialectQuestion, match=f"--dialect {dialect}"):
        caffe2torch.load(*files)
    assert caffe2torch.load(*files, dialect=dialect).bn.running_mean == mean


def inverted_demo(nets):
    layers = [
        (
            x.name,
            [*x.blobs[:3], (x.blobs[3] + 1e-5) ** -0.5] if x.type == "BN" else x.blobs,
        )
        for x in read_caffemodel(open_file(DEMO[1]))
    ]
    return DEMO[0], saved(nets, *layers)


def test_trained_weights_show_an_inverse_deviation(nets):
    files, x = inverted_demo(nets), 60 * torch.randn(1, 3, 97, 97)
    shown = run_cli("convert", *files, "-o", nets.folder / "out").output
    assert "BN has the invstd meaning" in shown and "shrink as their filters" in shown
    expected = caffe2torch.load(*DEMO)(x)
    for model in (caffe2torch.load(*files), caffe2torch.load(nets.folder / "out")):
        torch.testing.assert_close(model(x), expected, rtol=0, atol=1e-4)
    assert not caffe2torch.load(*files, dialect="pspnet")(x).allclose(expected)


BN = (
    declare("data", 4, 3, 5, 5)
    + conv("conv", "data", 8, 3)
    + layer("BN", "bn", "conv", fields="bn_param { momentum: 0.75 }")
)


def test_richness_is_a_question_unless_the_weights_tell(nets):
    assert "--dialect invstd" in nets.refusal("richness: 200 " + BN)
    demo = nets.prototxt("richness: 200 " + DEMO[0].read_text())
    assert (
        "dialect   pspnet"
        in run_cli("convert", demo, DEMO[1], "-o", nets.folder / "o").output
    )


def test_training_averages_the_inverse_deviation(nets):
    options = {"dialect": "invstd", "phase": "train", "outputs": ["conv", "bn"]}
    model = nets.load(BN, **options)
    before = (model.bn.running_var + 1e-5).rsqrt()
    features = model(torch.randn(4, 3, 5, 5))["conv"].detach()
    batch = (features.var((0, 2, 3), correction=0) + 1e-5).rsqrt()
    after = (model.bn.running_var + 1e-5).rsqrt()
    torch.testing.assert_close(after, 0.75 * before + 0.25 * batch)


ZERO_KERNEL = declare("data", 1, 2, 3, 3) + conv(
    "up", "data", 2, extra="bias_term: false"
)
BY_BATCH = NORM.replace("top:", "batch_norm_param { use_global_stats: false } top:")


@pytest.mark.parametrize(
    ("text", "layers", "warning"),
    [
        (NORM, [("bn", blobs(0, 0, (0,)))], "empty statistics in 'bn'"),
        (BY_BATCH, [("bn", blobs(1, 4, (1,)))], "batch statistics at phase test"),
        (ZERO_KERNEL, [("up", [np.zeros((2, 2, 1, 1))])], "all-zero filters in 'up'"),
        (NORM, [("bn", blobs(1, 4, (1,)))], None),
    ],
    ids=["empty", "batch", "zero", "sound"],
)
def test_suspect_weights_are_pointed_out(nets, text, layers, warning):
    files = nets.prototxt(text), saved(nets, *layers)
    for command in (["inspect"], ["convert", "--optimize", "-o", nets.folder / "out"]):
        shown = run_cli(*command, *files).output
        assert warning in shown if warning else "  warning " not in shown

"""What an output is: proved, told, or else asked."""

import json
from itertools import pairwise

import numpy as np
import pytest

import caffe2torch
from caffe2torch.formats.manifest import migrated
from support import DEMO, import_file
from support.nets import conv, declare, layer
from support.running import (
    SOFTMAX,
    bgr,
    dense_net,
    noise,
    pixels_of,
    ran,
    refused,
    save,
)

UNIT = {"mean": 128, "scale": 1 / 64}
INPUT = declare("data", 1, 3, 12, 16)
SIDES = "".join(conv(x, "data", 1) + layer("Sigmoid", f"s{x}", x) for x in "ab")
LABEL = declare("label", 1, 1, 12, 16)


def upsampling(bottom, channels=1, groups=1):
    fields = (
        f"convolution_param {{ num_output: {channels} group: {groups} kernel_size: 4 "
        'stride: 2 pad: 1 bias_term: false weight_filler { type: "bilinear" } }'
    )
    return layer("Deconvolution", "out", bottom, fields=fields)


def joined(fields, top="out"):
    return SIDES + layer(
        "Eltwise", top, "sa", "sb", fields=f"eltwise_param {{ {fields} }}"
    )


def after(kind, fields="", bottom="sa"):
    return layer(kind, "out", bottom, fields=fields)


@pytest.fixture
def converted(nets, tmp_path):
    def convert(text, **options):
        """From the fillers, where `nets.convert` would draw the weights at random."""
        path = nets.prototxt(text)
        return caffe2torch.convert(
            path, None, tmp_path / "m", init_missing=True, **options
        )

    return convert


@pytest.fixture
def image(tmp_path):
    return save(tmp_path / "a.png", noise(12, 16))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def outputs_of(folder):
    return json.loads((folder / "manifest.json").read_text())["outputs"]


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        (SIDES + upsampling("sa"), "probabilities"),
        (
            SIDES + after("Pooling", "pooling_param { pool: AVE kernel_size: 2 }"),
            "probabilities",
        ),
        (SIDES + after("Power", "power_param { scale: -1 shift: 1 }"), "probabilities"),
        (SIDES + layer("Crop", "out", "sa", "b"), "probabilities"),
        (SIDES + layer("Concat", "out", "sa", "sb"), "probabilities"),
        (joined("coeff: 0.5 coeff: 0.5"), "probabilities"),
        (joined("operation: MAX"), "probabilities"),
        (joined("operation: PROD"), "probabilities"),
        (
            joined("", "sum") + after("Power", "power_param { scale: 0.5 }", "sum"),
            "probabilities",
        ),
        (joined(""), "activations"),
        (joined("coeff: 1 coeff: -1"), "activations"),
        (
            conv("score", "data", 2) + SOFTMAX + upsampling("prob", 2, 2),
            "probabilities",
        ),
        (conv("score", "data", 2) + SOFTMAX + upsampling("prob", 2), "activations"),
        (conv("out", "data", 1), "raw values"),
        (conv("c", "data", 1) + after("Scale", bottom="c"), "raw values"),
        (conv("c", "data", 1) + after("ReLU", bottom="c"), "activations"),
        (conv("out", "data", 2) + conv("score", "out", 2) + SOFTMAX, "raw values"),
        (conv("out", "data", 2) + layer("Softmax", "prob", "out"), "logits"),
        (
            conv("out", "data", 2)
            + layer("Softmax", "p", "out", fields="softmax_param { axis: 2 }"),
            "raw values",
        ),
        (
            conv("out", "data", 2) + layer("SoftmaxWithLoss", "loss", "out", "label"),
            "logits",
        ),
        (
            conv("out", "data", 1)
            + layer("SigmoidCrossEntropyLoss", "loss", "out", "label"),
            "logits",
        ),
        (
            conv("out", "data", 1) + layer("EuclideanLoss", "loss", "out", "label"),
            "regression values",
        ),
    ],
)
@pytest.mark.parametrize("optimize", [False, True])
def test_a_kind_is_what_the_net_proves(converted, text, kind, optimize):
    folder = converted(INPUT + LABEL + text, outputs=["out"], optimize=optimize)
    assert outputs_of(folder)["out"]["kind"] == kind
    assert f", {kind}\n" in (folder / "model.py").read_text()


def test_an_inner_feature_map_is_not_called_logits(tmp_path):
    names = ["conv2_1_3x3", "conv6"]
    found = outputs_of(caffe2torch.convert(*DEMO, tmp_path / "m", outputs=names))
    assert [found[name]["kind"] for name in names] == ["activations", "logits"]


def test_upsampled_probabilities_get_no_second_sigmoid(converted, image, out):
    folder = converted(INPUT + SIDES + upsampling("sa"), outputs=["out"], **UNIT)
    ran(folder, image, "-o", out, "--raw", "--size", "6x8")
    arrays = np.load(out / "a.npz")
    np.testing.assert_array_equal(arrays["result"], arrays["blob/out"][0, 0])


@pytest.mark.parametrize(
    ("channels", "end", "choices"),
    [
        (1, "", ["map", "image", "raw"]),
        (3, layer("ReLU", "r", "score"), ["classes", "image", "raw"]),
        (3, layer("Sigmoid", "s", "score"), ["classes", "image", "raw"]),
        (75, "", ["classes", "raw"]),
    ],
)
def test_run_asks_for_what_is_not_proved(nets, image, out, channels, end, choices):
    folder = nets.convert(dense_net(channels, end=end), **UNIT)
    words = refused(folder, image, "-o", out, "--raw").split()
    assert [b for a, b in pairwise(words) if a == "--as"][:-1] == choices
    assert not out.exists()
    assert "needs an output of N x C," in refused(
        folder, image, "-o", out, "--as", "scores"
    )
    ran(folder, image, "-o", out, "--as", "raw")
    assert [path.name for path in out.glob("a*")] == ["a.npz"]


@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"taken_as": "map"}])
def test_raw_values_are_taken_as_logits_with_any_pass(nets, image, out, options):
    text = dense_net(1, end=layer("Scale", "scale", "score", top="score"))
    flags = () if "taken_as" in options else ("--as", "map")
    ran(nets.convert(text, **UNIT, **options), image, "-o", out, "--raw", *flags)
    arrays = np.load(out / "a.npz")
    expected = 1 / (1 + np.exp(-arrays["blob/score"][0, 0]))
    np.testing.assert_allclose(arrays["result"], expected, atol=1e-6)


@pytest.mark.parametrize("rgb", [False, True])
def test_an_image_undoes_the_preprocessing_at_the_outputs_size(
    converted, image, out, rgb
):
    halved = layer(
        "Pooling", "out", "data", fields="pooling_param { kernel_size: 2 stride: 2 }"
    )
    options = {
        "mean": (90, 100, 130),
        "scale": 1 / 255,
        "rgb": rgb,
        "taken_as": "image",
    }
    ran(converted(INPUT + halved, **options), image, "-o", out)
    expected = noise(12, 16).reshape(6, 2, 8, 2, 3).max((1, 3))
    np.testing.assert_array_equal(pixels_of(out / "a.png"), expected)


def test_a_grayscale_image_gets_its_mean_image_back(converted, tmp_path, out):
    np.save(tmp_path / "mean.npy", bgr(noise(12, 16, 1))[:1])
    text = declare("data", 1, 1, 12, 16) + after("Power", bottom="data")
    path = save(tmp_path / "a.png", gray := noise(12, 16)[..., 0])
    ran(
        converted(text, mean_file=tmp_path / "mean.npy"),
        path,
        "-o",
        out,
        "--as",
        "image",
    )
    np.testing.assert_array_equal(pixels_of(out / "a.png"), gray)


def test_a_placeholder_size_is_asked_for(nets, image, out):
    text = declare("data", 1, 3, 1, 1) + conv("score", "data", 2) + SOFTMAX
    folder = nets.convert(text, **UNIT)
    assert not (folder / "preprocess.py").exists()
    assert "--size HxW" in refused(folder, image, "-o", out)
    assert "--as scores" in refused(folder, image, "-o", out, "--size", "original")
    ran(folder, image, "-o", out, "--size", "original", "--as", "map")
    assert np.ptp(pixels_of(out / "a.png")) > 0


def test_a_map_of_scores_is_no_top_five(nets, image):
    text = (
        declare("data", 1, 3, 4, 4)
        + conv("score", "data", 5, 4, extra="pad: 0")
        + SOFTMAX
    )
    folder = nets.convert(text.replace("pad: 2", ""), **UNIT)
    assert "a map of scores" in refused(folder, image, "--size", "original")


@pytest.mark.parametrize(
    "told", [{}, {"taken_as": "image"}, {"taken_as": "classes"}, {"preset": "fcn"}]
)
def test_training_adds_a_loss_only_to_known_logits(nets, told):
    folder = nets.convert(dense_net(3, end=""), phase="train", **told)
    has_loss = "class Criterion" in (folder / "losses.py").read_text()
    assert has_loss == (told not in ({}, {"taken_as": "image"}))


def test_the_loss_of_upsampled_probabilities_reads_their_logits(converted):
    folder = converted(
        INPUT + conv("a", "data", 1) + layer("Sigmoid", "sa", "a") + upsampling("sa"),
        phase="train",
    )
    assert import_file(folder / "losses.py").Criterion.input_names == ("a", "label")


@pytest.mark.parametrize(
    ("types", "kind", "now"),
    [
        ("Convolution", "logits", {"kind": "raw values"}),
        ("Sigmoid Convolution Eltwise", "logits", {"kind": "raw values"}),
        ("Convolution Sigmoid Deconvolution", "logits", {"kind": "activations"}),
        ("Convolution Softmax Interp", "probabilities", {"classes": 3}),
        ("Convolution Sigmoid", "probabilities", {}),
    ],
)
def test_a_released_manifests_guess_is_not_trusted(types, kind, now):
    layers = {x: {"type": x, "tops": [{"blob": "y"}]} for x in types.split()}
    old = {"shape": [1, 3, 8, 8], "kind": kind}
    manifest = {"format": 1, "preprocessing": None, "phase": "train", "layers": layers}
    assert (
        migrated({**manifest, "outputs": {"y": dict(old)}})["outputs"]["y"] == old | now
    )


def test_the_scores_of_many_boxes_are_no_top_five(nets, image):
    def reshaped(name, bottom, dims):
        return layer(
            "Reshape",
            name,
            bottom,
            fields=f"reshape_param {{ shape {{ dim: {dims} }} }}",
        )

    rows = dense_net(end=reshaped("rows", "score", [-1, 4])) + layer(
        "Softmax", "p", "rows"
    )
    assert "96 rows for one image" in refused(nets.convert(rows, **UNIT), image)
    flat = nets.convert(rows + reshaped("flat", "p", [1, -1]), **UNIT)
    assert "--as scores" in refused(flat, image)

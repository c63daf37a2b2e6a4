"""Spellings, formats and graph rules that must all read as Caffe reads them."""

import json
import shutil
import tracemalloc

import numpy as np
import pytest
import torch
from google.protobuf import text_format

import caffe2torch
from caffe2torch.formats.schema import message_class
from support import DEMO, FIXTURES, run_cli
from support.nets import conv, declare, layer, write_caffemodel

DATA = declare("data", 1, 3, 5, 4)
X = torch.linspace(-2, 2, 60).view(1, 3, 5, 4)


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: b"\xef\xbb\xbf" + text,
        lambda text: text.replace(b"\n", b"\r\n"),
        lambda text: text.replace(b"\n", b" # note\r"),
        lambda text: text.replace(b"\n", ' # 卷积層 "{\n'.encode("gbk")),
        lambda text: text.replace(b"\n", b" "),
        lambda text: text.replace(b" ", "\N{NO-BREAK SPACE}".encode()),
    ],
)
def test_other_spellings_read_as_the_clean_file(nets, tmp_path, respell):
    clean, weights = nets.files(DATA + conv("a", "data", 2) + conv("b", "a", 2, 3))
    odd = tmp_path / "模型 (é)'s.prototxt"
    odd.write_bytes(respell(clean.read_bytes()))
    moved = shutil.copy(weights, tmp_path / "poids é.caffemodel")
    assert caffe2torch.load(odd, moved)(X).equal(caffe2torch.load(clean, weights)(X))


def test_a_windows_path_in_a_data_layer_is_harmless(nets):
    source = r'image_data_param { source: "D:\users\Lists\x.txt" }'
    text = layer("ImageData", "data", fields=source) + conv("a", "data", 2)
    assert nets.load(text)(X).shape == (1, 2, 5, 4)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({}, ["plain"]),
        ({"stages": ["deploy"]}, ["staged"]),
        ({"level": 2}, ["deep", "plain"]),
    ],
)
def test_stages_and_level_choose_layers(nets, options, names):
    rules = {
        "plain": 'exclude { stage: "deploy" }',
        "staged": 'include { stage: "own" stage: "deploy" }',
        "deep": "include { min_level: 2 }",
    }
    text = DATA + 'state { stage: "own" level: 1 }'
    text += "".join(layer("TanH", name, "data", fields=rules[name]) for name in rules)
    assert list(nets.load(text, **options).output_names) == names


def test_an_in_place_layer_changes_every_view_of_its_blob(nets):
    text = DATA + layer("TanH", "h", "data") + layer("AbsVal", "before", "h")
    text += layer("Flatten", "flat", "h") + layer("ReLU", "relu", "flat", top="flat")
    assert list(nets.load(text).output_names) == ["before", "flat"]
    blobs = nets.load(text, outputs=["before", "h"])(X)
    assert blobs["before"].equal(X.tanh().abs())
    assert blobs["h"].equal(X.tanh().relu())


def sharing(first, second, channels=3):
    specs = (f'param {{ name: "w" {fields} }}' for fields in (first, second))
    text = DATA + conv("a", "data", 3, fields=next(specs))
    return text + conv("b", "a", channels, fields=next(specs))


def test_any_user_of_a_shared_blob_gives_its_multipliers(nets):
    folder = nets.convert(sharing("decay_mult: 0", "lr_mult: 5"))
    layers = json.loads((folder / "manifest.json").read_text())["layers"]
    for name in "ab":
        weight = layers[name]["weights"][0]
        assert (weight["lr_mult"], weight["decay_mult"]) == (5, 0)
    assert "another lr_mult" in nets.refusal(sharing("lr_mult: 1", "lr_mult: 5"))
    assert "4x3x1x1, not 3x3x1x1" in nets.refusal(sharing("", "", channels=4))


def test_permissive_sharing_needs_only_the_same_count(nets, tmp_path):
    def net(mode):
        product = "inner_product_param { num_output: %d bias_term: false }"
        spec = f'param {{ name: "w" share_mode: {mode} }}'
        text = declare("x", 1, 3)
        text += layer("InnerProduct", "a", "x", fields=product % 2 + spec)
        return text + layer("InnerProduct", "b", "a", fields=product % 3 + spec)

    w, x = torch.arange(6.0), torch.ones(1, 3)
    weights = write_caffemodel(tmp_path / "w", [("a", [w.view(2, 3)])])
    model = caffe2torch.load(nets.prototxt(net("PERMISSIVE")), weights)
    assert model(x).equal(x @ w.view(2, 3).T @ w.view(3, 2).T)
    assert "3x2, not 2x3" in nets.refusal(net("STRICT"))
    assert "two shapes" in nets.refusal(net("PERMISSIVE"), phase="train")


def test_a_bilinear_kernel_is_computed_and_the_unused_are_listed(nets, tmp_path):
    kernel = 'num_output: 3 group: 3 kernel_size: 4 weight_filler { type: "bilinear" }'
    up = layer(
        "Deconvolution", "up", "data", fields=f"convolution_param {{ {kernel} }}"
    )
    weights = write_caffemodel(tmp_path / "w", [("head", [np.ones(3)])])
    files = nets.prototxt(DATA + up), weights
    taps = torch.tensor([0.25, 0.75, 0.75, 0.25])
    assert caffe2torch.load(*files).up.weight[2, 0].equal(taps.outer(taps))
    printed = run_cli("convert", *files, "-o", tmp_path / "out").output
    assert "bilinear  'up'" in printed and "the saved 'head'" in printed
    assert "untrained" not in printed


def test_nvcaffes_precision_is_reported(nets, tmp_path):
    files = nets.files("default_forward_type: FLOAT16 " + DATA + conv("a", "data", 2))
    assert "float32, though" in run_cli("convert", *files, "-o", tmp_path / "o").output


def test_the_heap_does_not_grow_with_the_weights(nets, tmp_path):
    side = 3000
    fields = f"inner_product_param {{ num_output: {side} bias_term: false }}"
    net = nets.prototxt(
        declare("x", 1, side) + layer("InnerProduct", "y", "x", fields=fields)
    )
    weights = write_caffemodel(tmp_path / "w", [("y", [np.ones((side, side), "f4")])])
    caffe2torch.convert(*DEMO, tmp_path / "warm")
    tracemalloc.start()
    try:
        caffe2torch.convert(net, weights, tmp_path / "out")
        assert tracemalloc.get_traced_memory()[1] < weights.stat().st_size / 8
    finally:
        tracemalloc.stop()


def snapshot(files):
    """The caffemodel that training would save: the net, stamped with its phase."""
    net = text_format.Parse(files[0].read_text(), message_class("NetParameter")())
    saved = message_class("NetParameter").FromString(files[1].read_bytes())
    blobs = {one.name: one.blobs for one in saved.layer}
    for one in net.layer:
        one.phase = 0  # TRAIN
        one.blobs.extend(blobs.get(one.name, ()))
    path = files[1].with_name("snapshot.caffemodel")
    path.write_bytes(net.SerializeToString())
    return path


def test_a_caffemodel_with_its_net_converts_alone(nets):
    text = layer("Data", "in", top=["data", "label"], fields="include { phase: TRAIN }")
    text += layer("Input", "unread") + conv("a", "data", 2)
    text += layer("Dropout", "drop", "a", top="a")
    text += layer("Split", "a_drop_0_split", "a", top=["a_0", "a_1"])
    text += layer("SoftmaxWithLoss", "loss", "a_0", "label")
    text += layer("Accuracy", "top1", "a_1", "label")
    files = nets.files(text, input_shapes={"data": X.shape})
    model = caffe2torch.load(snapshot(files))
    assert list(model.output_names) == ["a"]
    assert model(X).equal(caffe2torch.load(*files, outputs=["a"])(X))


def test_the_pspnet_forks_caffemodel_converts_alone():
    case = FIXTURES / "cases/pspnet_snapshot"
    paired = caffe2torch.load(case / "net.prototxt", case / "weights.caffemodel")
    alone = caffe2torch.load(case / "weights.caffemodel", outputs=paired.output_names)
    x = torch.linspace(-2, 2, 378).view(2, 3, 9, 7)
    torch.testing.assert_close(alone(x), paired(x))


@pytest.mark.parametrize(
    ("type", "fields", "number"),
    [
        ("Pooling", "pooling_param { kernel_size: 2 round_mode: FLOOR }", 13),
        ("ReLU", "input_param {}", 143),
        ("ReLU", "relu6_param {}", r"2\d{3}"),
    ],
)
def test_a_field_number_that_forks_reuse_is_not_guessed(nets, type, fields, number):
    shape = "input_param { shape { dim: [1, 3, 5, 4] } }"
    text = layer("Input", "data", fields=shape) + conv("a", "data", 2)
    weights = nets.files(text)[1]
    path = snapshot(
        (nets.prototxt(text + layer(type, "y", "a", fields=fields)), weights)
    )
    with pytest.raises(caffe2torch.ConversionError, match=f"number {number}.*prototxt"):
        caffe2torch.load(path)
    assert caffe2torch.load(path, outputs=["a"])(X).shape == (1, 2, 5, 4)
    with pytest.raises(caffe2torch.ConversionError, match="no net"):
        caffe2torch.load(weights)

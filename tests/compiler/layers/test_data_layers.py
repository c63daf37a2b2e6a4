"""Training prototxts: data layers as inputs, their shapes, and the default outputs."""

import pytest
import torch

import caffe2torch
from caffe2torch.compiler.lowering.registry import built_in
from caffe2torch.compiler.pipeline import prepare
from caffe2torch.formats.files import open_file
from caffe2torch.formats.schema import message_class
from caffe2torch.net.net import read_net
from caffe2torch.options import Options
from support import run_cli
from support.nets import conv, layer

POOL = "pooling_param { kernel_size: 2 stride: 2 }"
LOSS = layer("SoftmaxWithLoss", "loss", "score", "label")
DENSE = conv("a", "data", 4) + layer("Pooling", "b", "a", fields=POOL)
DENSE += conv("score", "b", 2)
CLASSIFIER = conv("a", "data", 2) + layer(
    "InnerProduct", "score", "a", fields="inner_product_param { num_output: 3 }"
)


def feed(type="Data", fields="data_param { batch_size: 2 }"):
    return layer(type, "feed", top=["data", "label"], fields=fields)


def inputs(files, **options):
    graph = prepare(*files, Options(**options)).tree.graph
    return {value.name: value.shape for value in graph.inputs}


@pytest.mark.parametrize("shape", [(2, 1, 28, 28), (2, 3, 37, 37), (2, 7, 5, 5)])
def test_the_weights_give_a_classifiers_channels_and_size(nets, shape):
    files = nets.files(feed() + CLASSIFIER + LOSS, input_shapes={"data": shape})
    assert inputs(files) == {"data": shape}
    assert inputs(files, outputs=["loss"]) == {"data": shape, "label": (2,)}


@pytest.mark.parametrize(
    "source",
    [
        feed("Python", 'python_param { module: "os" layer: "abort" param_str: "{}" }'),
        feed("SomeForksData", "fork_param { own: true } transform_param { own: 1 }"),
        feed("Data", "include { phase: TRAIN }"),
    ],
)
def test_any_size_does_for_a_dense_net_and_its_label_follows(nets, source):
    files = nets.files(source + DENSE + LOSS, input_shapes={"data": (1, 5, 8, 8)})
    shapes = inputs(files, outputs=["loss"])
    assert shapes == {"data": (1, 5, 224, 224), "label": (1, 1, 112, 112)}
    model = caffe2torch.load(*files)
    assert model(torch.zeros(2, 5, 6, 10)).shape == (2, 2, 3, 5)


def test_weights_for_another_head_are_not_blamed_on_the_input(nets):
    _, weights = nets.files(feed() + DENSE, input_shapes={"data": (1, 3, 8, 8)})
    other = nets.prototxt(feed() + DENSE.replace("num_output: 4", "num_output: 5"))
    with pytest.raises(caffe2torch.ConversionError, match="5x3x1x1") as caught:
        inputs((other, weights))
    assert "--input-shape" not in str(caught.value)


def test_a_guess_is_reported_and_survives_a_large_batch(nets, tmp_path):
    text = feed(fields="data_param { batch_size: 40000 }") + CLASSIFIER
    files = nets.files(text, input_shapes={"data": (1, 3, 11, 11)})
    printed = run_cli("convert", *files, "-o", tmp_path / "out").output
    assert "data (40000x3x11x11)" in printed and "a shape of 'data'" in printed


def test_a_mean_file_gives_the_shape(nets, tmp_path):
    mean = message_class("BlobProto")(
        num=1, channels=2, height=3, width=4, data=[0] * 24
    )
    (tmp_path / "mean").write_bytes(mean.SerializeToString())
    text = feed(fields='transform_param { mean_file: "mean" }') + CLASSIFIER
    assert inputs(nets.files(text)) == {"data": (1, 2, 3, 4)}


def test_a_shape_is_asked_for_only_when_nothing_tells(nets):
    assert "--input-shape data=2,C,H,W" in nets.refusal(feed() + CLASSIFIER)
    cropped = feed("ImageData", "transform_param { crop_size: 6 }") + CLASSIFIER
    assert inputs(nets.files(cropped)) == {"data": (1, 3, 6, 6)}
    faulty = feed() + conv("a", "data", 2, extra="strid: 2")
    assert "--input-shape" not in nets.refusal(faulty)
    oblong = nets.files(feed() + CLASSIFIER, input_shapes={"data": (2, 3, 5, 7)})
    with pytest.raises(caffe2torch.ConversionError, match="--input-shape data="):
        inputs(oblong)


@pytest.mark.parametrize(
    ("end", "phase", "outputs"),
    [
        (LOSS + layer("Accuracy", "top1", "score", "label"), "test", ["score"]),
        (LOSS, "train", ["loss"]),
        (layer("SoftmaxWithLoss", "cost", "score", "label", top=[]), "train", ["cost"]),
        (layer("EuclideanLoss", "loss", "label", "score"), "test", ["score"]),
        (layer("Silence", "quiet", "score", "label", top=[]), "test", ["score"]),
        (layer("MatWrite", "save", "b", top=[]), "test", ["b", "score"]),
        (layer("Silence", "quiet", "b", top=[]), "test", ["score"]),
        (
            layer("Eltwise", "masked", "score", "label")
            + layer("EuclideanLoss", "loss", "masked", "label"),
            "test",
            ["score"],
        ),
    ],
)
def test_default_outputs(nets, end, phase, outputs):
    text = feed("ImageData", "transform_param { crop_size: 4 }") + DENSE + end
    net = read_net(
        open_file(nets.prototxt(text)), Options(phase=phase), built_in().traits
    )
    assert [blob.name for blob in net.outputs()] == outputs


def test_an_autoencoder_keeps_its_image(nets):
    text = feed("ImageData", "") + conv("y", "data", 3)
    model = nets.load(text + layer("EuclideanLoss", "loss", "y", "data"))
    assert (*model.input_names, *model.output_names) == ("data", "y")

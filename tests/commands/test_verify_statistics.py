"""The norms' saved statistics, against images."""

import pytest

import caffe2torch
from caffe2torch.formats.caffemodel import read_caffemodel
from caffe2torch.formats.files import open_file
from support import DEMO, FIXTURES, run_cli
from support.nets import conv, declare, write_caffemodel
from support.verifying import refusal, verified

IMAGES = FIXTURES / "demo/images"
MEAN = ("--mean", "103.939,116.779,123.68")


@pytest.mark.parametrize("more", [(), ("--optimize",)])
def test_the_right_preprocessing_fits(more):
    twice = ("--image", IMAGES / "0.png") * 2
    found = verified(*DEMO, *twice, *MEAN, *more)["statistics"]
    assert found["fit"] is True and found["images"] == 2
    assert found["first_misfit"] is found["suggestion"] is None
    assert found["layers"][0]["layer"] == "conv1_1_3x3_s2/bn"


@pytest.mark.parametrize("scale", ["1/255", "255"])
def test_a_wrong_scale_does_not_fit_and_is_no_failure(scale):
    report = verified(
        *DEMO, "--image", IMAGES, *MEAN, "--scale", scale, "--output", "conv6"
    )
    found = report["statistics"]
    assert report["verdict"] == "agrees" and found["fit"] is False
    assert found["first_misfit"] == "conv1_1_3x3_s2/bn"
    assert found["suggestion"]["scale"] == pytest.approx(1)
    assert found["suggestion"]["mean"] == pytest.approx([104, 117, 123], abs=1)


def test_the_first_layer_that_parts_is_named(tmp_path):
    layers = {x.name: x.blobs for x in read_caffemodel(open_file(DEMO[1]))}
    layers["conv3_1_3x3"] = [100 * blob for blob in layers["conv3_1_3x3"]]
    weights = write_caffemodel(tmp_path / "w.caffemodel", layers.items())
    page = tmp_path / "page.html"
    shown = run_cli(
        "verify", DEMO[0], weights, "--image", IMAGES, *MEAN, "--report", page
    )
    assert "from 'conv3_1_3x3/bn' on" in shown.output
    assert "check the dialect" in shown.output and "RGB from BGR" in shown.output
    assert "Distance by depth" in page.read_text() and '"misfit"' in page.read_text()


def test_it_is_null_without_norms_or_images(nets, tmp_path):
    files = nets.files(declare("data", 1, 3, 8, 8) + conv("conv", "data", 2))
    assert verified(*files, "--image", IMAGES)["statistics"] is None
    assert verified(*DEMO)["statistics"] is None
    (tmp_path / "empty").mkdir()
    assert "holds no image" in refusal(*files, "--image", tmp_path / "empty")


def test_run_offers_the_finding(tmp_path):
    folder = caffe2torch.convert(*DEMO, tmp_path / "demo")
    result = run_cli("run", folder, IMAGES, "-o", tmp_path / "maps")
    assert result.exit_code and "fit --mean 104,117,123 best" in result.output
    assert not (tmp_path / "maps").exists()

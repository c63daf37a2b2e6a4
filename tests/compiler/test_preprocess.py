"""The `preprocess` that a conversion writes."""

import json

import numpy as np
import pytest
from PIL import Image

import caffe2torch
from caffe2torch.compiler.preprocessing.presets import PRESETS, preset
from caffe2torch.formats.schema import message_class
from caffe2torch.runtime.preprocessing import Preprocessing
from support import DEMO, FIXTURES, assert_ruff_clean, import_file, run_cli, run_python
from support.nets import conv, declare, layer
from support.running import bgr, dense_net, noise

CLASSIFIER = layer(
    "InnerProduct", "fc", "data", fields="inner_product_param { num_output: 6 }"
)


def preprocess_of(folder):
    return import_file(folder / "preprocess.py").preprocess


def data_layer(transform, type="Data", more="data_param { batch_size: 1 }"):
    fields = f"transform_param {{ {transform} }} {more}"
    return layer(type, "data", top=["data", "label"], fields=fields)


def write_mean(path, mean):
    shape = dict(
        zip(("num", "channels", "height", "width"), (1, *mean.shape), strict=True)
    )
    path.write_bytes(
        message_class("BlobProto")(data=mean.flat, **shape).SerializeToString()
    )
    return path


def test_it_gives_the_demos_input_in_caffe(tmp_path):
    result = run_cli(
        "convert", *DEMO, "-o", tmp_path, "--mean", "103.939,116.779,123.68"
    )
    assert "BGR, minus (103.939, 116.779, 123.68), bilinear to 97x97" in result.output
    with Image.open(FIXTURES / "demo/images/0.png") as image:
        x = preprocess_of(tmp_path)(image.convert("RGB"))
    expected = np.load(FIXTURES / "demo/expected.npz")["input/data"]
    np.testing.assert_allclose(x, expected, atol=2e-5)
    assert "numpy" not in (tmp_path / "model.py").read_text()


def test_the_file_stands_alone_is_clean_and_never_varies(nets, tmp_path):
    mean = write_mean(tmp_path / "mean.binaryproto", bgr(noise(20, 20)))
    first, second = (nets.convert(dense_net(), mean_file=mean, scale=0.5) for _ in "12")
    for name in ("preprocess.py", "mean.npy"):
        texts = [
            (one / name).read_bytes().split(b"\n", 1)[1] for one in (first, second)
        ]
        assert texts[0] == texts[1]
    others = [nets.convert(dense_net(), preset=name) for name in ("pspnet", "hed")]
    assert_ruff_clean(*(folder / "preprocess.py" for folder in (first, *others)))
    assert "import caffe2torch" not in (first / "preprocess.py").read_text()
    assert "from caffe2torch" not in (first / "preprocess.py").read_text()


def test_converting_with_a_preset_imports_no_torch(tmp_path):
    run_python(
        "-c",
        "import sys, caffe2torch; caffe2torch.convert(*sys.argv[1:], preset='srm'); "
        "assert 'torch' not in sys.modules",
        *DEMO,
        tmp_path,
    )


def test_the_mean_is_in_bgr_order_whatever_the_net_takes(nets):
    pixels = noise(12, 16)
    x = preprocess_of(nets.convert(dense_net(), mean=[1, 2, 3], scale=0.25, rgb=True))(
        pixels
    )
    np.testing.assert_array_equal(x[0], (pixels - [3, 2, 1]).transpose(2, 0, 1) / 4)


def test_a_grey_net_gets_the_luminance(nets):
    text, pixels = declare("data", 1, 1, 5, 7) + conv("c", "data", 1), noise(5, 7)
    x = preprocess_of(nets.convert(text, mean=10))(pixels)
    np.testing.assert_allclose(
        x[0, 0] + 10, Image.fromarray(pixels).convert("L"), atol=1
    )
    assert "3 channels" in str(
        pytest.raises(
            caffe2torch.ConversionError, nets.convert, text, mean=[1, 2, 3]
        ).value
    )


@pytest.mark.parametrize("form", ["binaryproto", "planes", "image"])
def test_a_mean_file_is_cropped_about_its_centre(nets, tmp_path, form):
    mean, pixels, path = bgr(noise(17, 19, 1)), noise(12, 16), tmp_path / "mean.npy"
    if form == "binaryproto":
        write_mean(path, mean)
    else:
        np.save(path, mean if form == "planes" else mean.transpose(1, 2, 0))
    x = preprocess_of(nets.convert(dense_net(), mean_file=path))(pixels)
    np.testing.assert_array_equal(x[0], bgr(pixels) - mean[:, 2:14, 1:17])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (np.array([{}]), "holds no mean image"),
        (np.zeros((3, 4, 4)), "smaller than the input"),
        (np.zeros((5, 20, 20)), "has 5 channels"),
        (np.full(3, np.nan), "not finite"),
        (b"104 117 123", "holds no mean image"),
        (b"\x93NUMPY\x01\x00\x04\x00{'a\n", "holds no mean image"),
    ],
)
def test_a_bad_mean_file_is_refused(nets, tmp_path, content, cause):
    path = tmp_path / "mean.npy"
    path.write_bytes(content) if isinstance(content, bytes) else np.save(path, content)
    result = run_cli(
        "convert", *nets.files(dense_net()), "-o", tmp_path / "out", "--mean-file", path
    )
    assert cause in result.output and not (tmp_path / "out").exists()


def test_transform_param_crops_a_classifiers_image_as_caffe_does(nets, tmp_path):
    mean, pixels = bgr(noise(11, 13, 1)), noise(11, 13)
    write_mean(tmp_path / "mean.binaryproto", mean)
    head = data_layer(
        'crop_size: 8 scale: 0.5 mirror: true mean_file: "mean.binaryproto"'
    )
    x = preprocess_of(nets.convert(head + CLASSIFIER))(pixels)
    np.testing.assert_array_equal(x[0], (bgr(pixels) - mean)[:, 1:9, 2:10] / 2)


def test_the_old_data_param_fields_count(nets):
    text = """
    layers { name: "d" type: DATA top: "data" data_param { scale: 0.25 crop_size: 4 } }
    layers { name: "r" type: RELU bottom: "data" top: "r" }
    """
    folder = nets.convert(text, input_shapes={"data": (1, 3, 4, 4)})
    np.testing.assert_array_equal(
        preprocess_of(folder)(noise(4, 4))[0], bgr(noise(4, 4)) / 4
    )


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (declare("data", 1, 3, 8, 8), "does not say"),
        (data_layer('crop_size: 8 mean_file: "gone.binaryproto"'), "gone.binaryproto"),
        (data_layer("crop_size: 8 std_value: 57"), "std_value"),
        (data_layer("mean_value: [1, 2]"), "does not fit"),
        (data_layer("crop_size: 8", more="data_param { scale: 2 }"), "Caffe ignores"),
    ],
)
def test_nothing_is_guessed(nets, tmp_path, head, cause):
    files = nets.files(head + CLASSIFIER, input_shapes={"data": (1, 3, 8, 8)})
    out = tmp_path / "out"
    result = run_cli("convert", *files, "-o", out, "--input-shape", "data=1,3,8,8")
    assert (
        result.exit_code == 0
        and "not known" in result.output
        and cause in result.output
    )
    assert not (out / "preprocess.py").exists()


def test_a_mean_fills_in_for_a_missing_file_and_the_rest_stays(nets):
    head = data_layer('crop_size: 8 scale: 0.5 mean_file: "gone.binaryproto"')
    shapes = {"data": (1, 3, 8, 8)}
    preprocess = preprocess_of(
        nets.convert(head + CLASSIFIER, input_shapes=shapes, mean=4)
    )
    np.testing.assert_array_equal(
        preprocess(noise(8, 8))[0], (bgr(noise(8, 8)) - 4) / 2
    )


def test_no_image_is_resized_to_a_guessed_size(nets):
    source = 'python_param { module: "voc" layer: "Images" }'
    text = layer("Python", "data", fields=source) + conv("score", "data", 2)
    files = nets.files(text, input_shapes={"data": (1, 3, 8, 8)})
    folder = caffe2torch.convert(*files, nets.folder / "out", mean=0)
    assert preprocess_of(folder)(noise(5, 9)).shape == (1, 3, 5, 9)


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_makes_an_input(nets, name):
    folder = nets.convert(
        dense_net(), preset=name, size=(24, 32) if preset(name).size else None
    )
    x = preprocess_of(folder)(noise(3, 400))
    assert x.dim() == 4 and x.shape[1] == 3 and x.isfinite().all()
    record = json.loads((folder / "manifest.json").read_text())["preprocessing"]
    assert record["sources"] == [f"--preset {name}"]


def test_windows_are_two_thirds_apart_and_the_last_moves_back():
    steps = Preprocessing(size=(473, 473), fit="windows", base=512)
    assert steps.scaled_size(375, 500, 1) == (385, 513)
    assert steps.scaled_size(500, 375, 1.75) == (897, 673)
    assert [c.start for _, c in steps.windows(473, 897)] == [0, 316, 424]
    assert [c.start for _, c in steps.windows(473, 789)] == [0, 316]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"preset": "psp-net"}, "Did you mean 'pspnet'"),
        ({"preset": "cpfp"}, "a depth map"),
        ({"mean": [1, 2]}, "three as B,G,R"),
        ({"mean": "1,2"}, "three as B,G,R"),
        ({"mean": 1, "mean_file": "m"}, "not both"),
        ({"scale": float("nan")}, "--scale"),
        ({"size": [0, 4]}, "--size"),
        ({"size": "original"}, "--any-size"),
    ],
)
def test_bad_options_are_refused(tmp_path, options, cause):
    with pytest.raises(caffe2torch.ConversionError, match=cause):
        caffe2torch.convert(*DEMO, tmp_path / "out", **options)


def test_load_does_not_pretend_to_subtract_a_mean():
    with pytest.raises(caffe2torch.ConversionError, match="prepared tensors"):
        caffe2torch.load(*DEMO, mean=128)
